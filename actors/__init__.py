"""The actors, and ready-made chains of them."""
