"""Strict fakes of the chat platforms, as ASGI apps. `fake.py` has what they all offer."""
