"""Chat platforms: capabilities, rendering, calls and inbound messages."""
