"""Draws the training steps of the last `make bench ONLY=all` as docs/performance.png.

Usage: python -m bench.chart
"""

import json
from pathlib import Path

from matplotlib.figure import Figure

from bench.lookups import STEP_TARGETS
from bench.run import OUTPUT

_BLUE = "#2b6cb0"
_OPTIMIZERS = {"adamw": "AdamW", "adagrad": "Row-wise Adagrad", "sgd": "SGD"}


def draw(path: Path) -> None:
    results = {row["name"]: row for row in json.loads(OUTPUT.read_text())["results"]}
    figure = Figure((10, 3), layout="constrained")
    figure.suptitle("A training step's speed over the faster of PyTorch and FBGEMM, on two cores")
    for axes, (optimizer, title) in zip(
        figure.subplots(1, 3, sharey=True), _OPTIMIZERS.items(), strict=True
    ):
        names = list(reversed(STEP_TARGETS))
        rows = [results[f"{name}/{optimizer}"] for name in names]
        bars = axes.barh(names, [row["value"] for row in rows], color=_BLUE)
        behind = {"color": _BLUE, "pad": 0}
        axes.bar_label(bars, fmt="%.1f", label_type="center", color="white", bbox=behind)
        goals = axes.scatter(
            [row["goal"] for row in rows], names, s=300, color="#c05621", marker="|"
        )
        peer = axes.axvline(1, color="black", linewidth=1, linestyle=":")
        axes.set_title(title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        [bars, peer, goals],
        ["Keyrow", "The peer", "Goal"],
        loc="outside lower center",
        ncols=3,
        frameon=False,
        markerscale=0.6,
    )
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    draw(Path("docs/performance.png"))
