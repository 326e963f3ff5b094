"""The server and the clients that `suites/providers.py` runs, each in a process of its own."""
