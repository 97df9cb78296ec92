"""Draw the README's picture from the demo's real events: earwitness demo --json | python scripts/takeover_picture.py"""

import json
import sys

from matplotlib.figure import Figure

COLOURS = {"accepted": "#2e8b57", "rejected": "#c0392b", "undecided": "#b8a04a"}

events = [json.loads(line) for line in sys.stdin]
scores = [event for event in events if event["type"] == "score"]
change = next(event for event in events if event["type"] == "change")

figure = Figure(figsize=(8, 2.4), layout="constrained")
axes = figure.subplots()
for state, colour in COLOURS.items():
    shown = [score for score in scores if score["state"] == state and score["llr"] is not None]
    axes.bar([score["t"] for score in shown], [score["llr"] for score in shown], 0.2, color=colour, label=state)
axes.axvline(change["t"], color="black", linewidth=1)
axes.annotate(f" change: a new voice since {change['since']:.1f} s", (change["t"], 4))
axes.set(xlabel="seconds into the call", ylabel="LLR, nats", ylim=(-8, 8))
axes.spines[["top", "right"]].set_visible(False)
axes.legend(loc="lower left", frameon=False, ncols=3)
figure.savefig("docs/takeover.png", dpi=110)
