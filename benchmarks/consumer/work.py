"""The work that both sides do. `SIDE.py MODE` prints its figure as JSON."""

TOKENS = [f"w{number} " for number in range(100_000)]
LATENCY = 0.03
LIMIT = 4096
IDLE_CHATS = 1000
IDLE_SECONDS = 4


def check(messages, tokens):
    """Peers may number their parts, as in "(1/3)", and may cut inside a word."""
    import re

    shown = re.sub(r"\(\d+/\d+\)|\s", "", "".join(messages))
    assert shown == "".join(tokens).replace(" ", ""), "The screen does not hold the answer."
