"""Kakehi beside its peers, on the same loopback streams in one run."""
