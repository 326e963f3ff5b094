"""What users test their own actors and adapters with. Nothing else in Kakehi imports it."""

from .streams import Wait, all_messages, from_messages, in_virtual_time, run_actor

__all__ = ["Wait", "all_messages", "from_messages", "in_virtual_time", "run_actor"]
