"""Keys for tests, built from parts so that no file holds one."""

from itertools import pairwise

BODY = "Zq7Xw2Lp9Rt4Vb6Nm1Kc8Hd3Jf5Gs0YaUe"
KEY = "sk-" + "ant-" + "api03-" + BODY
HEADER, FOOTER = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
PEM = "\n".join([HEADER, BODY + "+/" + BODY, BODY + BODY, "Zq7X==", FOOTER])


def leaks(shown):
    """Whether any four characters in a row of a key's body appear."""
    return any(BODY[i : i + 4] in str(shown) for i in range(len(BODY) - 3))


def cut(text, places):
    edges = [0, *sorted(place % (len(text) + 1) for place in places), len(text)]
    return [text[a:b] for a, b in pairwise(edges)]
