"""One picture of a run: learning curve, ROC, calibration and table growth."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from keyrow._base.escaping import escaped, shortened
from keyrow._base.files import replacing
from keyrow._runs import metrics
from keyrow._runs.metrics import Scores

_LARGEST_TABLES = 5
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # Features' names are the user's text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def draw(path: Path, lines: list[dict[str, Any]], scores: Scores, quality: metrics.Quality) -> None:
    with rc_context(_STYLE):
        figure = Figure((11, 8), layout="constrained")
        (learning, roc), (calibration, growth) = figure.subplots(2, 2)
        _learning_curve(learning, lines)
        _roc(roc, scores, quality)
        _calibration(calibration, scores)
        _growth(growth, [line for line in lines if "keys" in line])
        for axes in (learning, growth):
            axes.set_xlabel("Training rows")
            axes.xaxis.set_major_formatter(EngFormatter())
        with replacing(path) as file:
            figure.savefig(file, format="png", dpi=100)


def _learning_curve(axes: Any, lines: list[dict[str, Any]]) -> None:
    for name, label, style in (("loss", "Training", "-"), ("log_loss", "Test", "o-")):
        measured = [line for line in lines if name in line]
        axes.plot(
            [line["rows"] for line in measured],
            [line[name] for line in measured],
            style,
            label=label,
        )
    axes.set(title="Learning curve", ylabel="Log-loss")
    axes.legend()


def _roc(axes: Any, scores: Scores, quality: metrics.Quality) -> None:
    axes.plot([0, 1], [0, 1], ":", color="grey")
    if quality.figures["auc"] is not None:
        axes.plot(*metrics.roc_curve(scores.outputs, scores.labels != 0))
    auc = "undefined" if quality.figures["auc"] is None else f"{quality.figures['auc']:.4f}"
    axes.set(title=f"ROC, AUC {auc}", xlabel="False positive rate", ylabel="True positive rate")


def _calibration(axes: Any, scores: Scores) -> None:
    predicted, observed = metrics.calibration(scores.outputs, scores.labels != 0)
    top = max(predicted.max(), observed.max())
    axes.plot([0, top], [0, top], ":", color="grey")
    axes.plot(predicted, observed, "o-")
    axes.set(
        title="Calibration, by tenths of the test rows",
        xlabel="Predicted click rate",
        ylabel="Observed click rate",
    )


def _growth(axes: Any, lines: list[dict[str, Any]]) -> None:
    rows = [line["rows"] for line in lines]
    last = lines[-1]["keys"] if lines else {}
    names = sorted(last, key=last.__getitem__, reverse=True)[:_LARGEST_TABLES]
    curves = axes.plot(rows, [sum(line["keys"].values()) for line in lines], color="black")
    for name in names:
        curves += axes.plot(rows, np.array([line["keys"].get(name, 0) for line in lines]))
    labels = [_label(name, list(last).index(name) + 1) for name in names]
    legend = axes.legend(curves, ["All tables", *(label for label, _ in labels)])
    for text, (_, font) in zip(legend.get_texts()[1:], labels, strict=True):
        text.set_fontproperties(font)
    axes.set(title="Table growth", ylabel="Keys")
    axes.yaxis.set_major_formatter(EngFormatter())


def _label(name: str, number: int) -> tuple[str, font_manager.FontProperties]:
    """A table's name in the first font that has all its characters, or else its number."""
    text, default = shortened(escaped(name), 30), font_manager.FontProperties()
    # Matplotlib's font of last resort draws a box for every character.
    others = [
        font.fname
        for font in font_manager.fontManager.ttflist
        if font.style == "normal" and not font.name.startswith("Last Resort")
    ]
    for path in (font_manager.findfont(default), *others):
        with suppress(OSError, RuntimeError):  # Matplotlib's list of fonts may be out of date.
            font = font_manager.get_font(path)
            if font.scalable and all(font.get_char_index(ord(c)) for c in text):
                return text, font_manager.FontProperties(fname=path)
    return f"Table {number}", default
