"""`python -m benchmarks.chart`: draw docs/performance.svg from benchmarks/results.json."""

import json

from .harness import ROOT

WORKS = {
    "Burst, anthropic-messages": "A burst",
    "Live, text once a second": "Live, for a chat",
    "Live, each event at once": "Live, each event at once",
}
PEERS = "pi-ai", "anthropic SDK", "pydantic-ai"
ROW, LEFT, SCALE = 20, 130, 1.8

results = json.loads((ROOT / "benchmarks" / "results.json").read_text())
shapes, y = ['<text x="12" y="24">CPU µs per event. Less is better.</text>'], 24
for work, title in WORKS.items():
    rows = {row["peer"]: row for row in results if row["work"] == work}
    bars = {"Kakehi": rows[PEERS[1]]["ours"], **{peer: rows[peer]["theirs"] for peer in PEERS}}
    shapes.append(f'<text x="12" y="{(y := y + 30)}" font-weight="bold">{title}</text>')
    for name, cost in bars.items():
        y, width, colour = y + ROW, cost * SCALE, "#2f7359" if name == "Kakehi" else "#b5b5ad"
        shapes += [
            f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>',
            f'<text x="{LEFT + width + 6:.0f}" y="{y}">{cost:.3g}</text>',
        ]
size = f'width="680" height="{y + ROW}"'
head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
lines = [head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>", ""]
(ROOT / "docs" / "performance.svg").write_text("\n".join(lines))
