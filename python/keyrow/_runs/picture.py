"""One picture of a run: learning curve, ROC or errors, calibration and table growth."""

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


def draw(
    path: Path, lines: list[dict[str, Any]], scores: Scores | None, quality: metrics.Quality
) -> None:
    """Without scores, there are only the two panels about training."""
    is_regression = "rmse" in quality.figures
    tested = scores if scores is not None and scores.has_weight() else None
    with rc_context(_STYLE):
        # Fixed margins, since an automatic layout draws everything twice.
        height = 4 if tested is None else 8
        figure = Figure((11, height))
        margins = {"left": 0.08, "right": 0.98, "bottom": 0.55 / height, "top": 1 - 0.4 / height}
        grid = {**margins, "wspace": 0.2, "hspace": 0.3}
        learning, *middle, growth = figure.subplots(height // 4, 2, gridspec_kw=grid).flat
        _learning_curve(learning, lines, is_regression)
        if tested is not None:
            (_errors if is_regression else _roc)(middle[0], tested, quality)
            _calibration(middle[1], tested, is_regression)
        _growth(growth, [line for line in lines if "keys" in line])
        for axes in (learning, growth):
            axes.set_xlabel("Training rows")
            axes.xaxis.set_major_formatter(EngFormatter())
        with replacing(path) as file:
            figure.savefig(file, format="png", dpi=100, pil_kwargs={"compress_level": 3})


def _learning_curve(axes: Any, lines: list[dict[str, Any]], is_regression: bool) -> None:
    tested = "rmse" if is_regression else "log_loss"
    for name, label, style in (("loss", "Training", "-"), (tested, "Test", "o-")):
        if measured := [line for line in lines if line.get(name) is not None]:
            values = np.array([line[name] for line in measured], float)
            if is_regression and name == "loss":  # It is the mean squared error.
                values = np.sqrt(values.clip(0))
            axes.plot([line["rows"] for line in measured], values, style, label=label)
    axes.set(title="Learning curve", ylabel="RMSE" if is_regression else "Log-loss")
    if axes.lines:
        axes.legend()


def _roc(axes: Any, scores: Scores, quality: metrics.Quality) -> None:
    axes.plot([0, 1], [0, 1], ":", color="grey")
    if (auc := quality.figures["auc"]) is not None:
        axes.plot(*metrics.roc_curve(scores))
    axes.set(
        title=f"ROC, AUC {metrics.shown(auc)}",
        xlabel="False positive rate",
        ylabel="True positive rate",
    )


def _errors(axes: Any, scores: Scores, quality: metrics.Quality) -> None:
    """A histogram, whose outer bins also hold the largest 1% of the errors."""
    errors, weights = scores.errors(), scores.weights_or_ones()
    reach = float(np.quantile(np.abs(errors[weights > 0]), 0.99)) or 1
    sums, edges = np.histogram(errors.clip(-reach, reach), 41, (-reach, reach), weights=weights)
    axes.stairs(sums / sums.sum(), edges, fill=True)
    axes.axvline(0, linestyle=":", color="grey")
    axes.set(
        title=f"Errors, {quality}", xlabel="Prediction minus label", ylabel="Share of the test rows"
    )


def _calibration(axes: Any, scores: Scores, is_regression: bool) -> None:
    predicted, observed = metrics.calibration(scores, is_regression)
    both = np.append(predicted, observed)
    ends = [both.min() if is_regression else 0, both.max()]
    axes.plot(ends, ends, ":", color="grey")
    axes.plot(predicted, observed, "o-")
    axes.set(
        title="Calibration, by tenths of the test rows",
        xlabel="Mean prediction" if is_regression else "Predicted click rate",
        ylabel="Mean label" if is_regression else "Observed click rate",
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
