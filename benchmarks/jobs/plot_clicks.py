"""Bars for the click-log job.

python plot_clicks.py FILE '{"title": {"contender": seconds}}'
"""

import json
import sys

from matplotlib.figure import Figure


def main(path: str, races: dict[str, dict[str, float]]) -> None:
    figure = Figure(figsize=(8, 2.3), layout="constrained")
    panels = figure.subplots(1, len(races), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (title, seconds) in zip(panels, races.items(), strict=True):
        colours = ["#1f6fb2" if name == "nvtab" else "#a9b1b8" for name in seconds]
        panel.bar_label(panel.barh(list(seconds), seconds.values(), color=colours), fmt=" %.1f")
        panel.set(title=title, xlabel="Seconds (less is better)", xmargin=0.15)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
