"""`keyrow export` of a retrieval run: its steps, and what it reports."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from keyrow._base import _core
from keyrow._base.errors import as_user_error
from keyrow._cli.exporting import ExportReport, check_destinations
from keyrow._cli.progress import notice
from keyrow._learn.cores import sharing_cores
from keyrow._learn.graphrank.model import GraphRankModel
from keyrow._readers.interactions.reading import read_pairs
from keyrow._readers.options import PairColumns, ReadOptions
from keyrow._serve.retrieval.catalog import Catalog
from keyrow._serve.retrieval.export import catalog_in, index_recall, write_recommender
from keyrow._serve.retrieval.index import MIN_ITEMS, has_faiss, require_faiss
from keyrow._serve.retrieval.served import catalog_of, open_served
from keyrow._serve.retrieval.vectors import best_bias_factor, write_id_vectors


def export_retrieval(
    path: Path,
    out: Path,
    dtype: str,
    data: list[Path],
    read_options: ReadOptions,
    vectors: Path | None,
    with_index: bool | None,
) -> ExportReport:
    """The run, the data and the destinations are all checked before `out` changes."""
    check_destinations(path, out, data, vectors)
    if with_index:
        require_faiss()
    model = GraphRankModel.load_finished(path)
    run, k, test = catalog_in(model), model.recipe.k, None
    if data:
        saved = model.recipe.id_columns
        test = read_pairs(data, read_options, PairColumns(), saved, notice).interactions
    if with_index is None and run.ranker.count(_core.Side.ITEM) >= MIN_ITEMS:
        with_index = has_faiss()
        if not with_index:
            notice("With Faiss, a catalog of this size would get an index: pip install faiss-cpu")

    with sharing_cores(), as_user_error():
        report = ExportReport(
            out, "graphrank", dtype, write_recommender(model, out, dtype, bool(with_index))
        )
        exported = catalog_of(open_served(out).current())
        exact = catalog_of(open_served(out, exact=True).current())
        if with_index:
            found = index_recall(exact, exported, k)
            report.add(
                "index",
                asdict(found),
                f"With the index, lists have {found.recall:.1%} of the exact top {k}. "
                f"{found.searching_users:.1%} of the users need it, and a search finds "
                f"{found.search_recall:.1%} of the nearest vectors.",
            )
        if test is not None:
            options = _core.RankOptions(k)
            ours, theirs = _figures(run, test, options), _figures(exported, test, options)
            report.add(
                "check",
                {"rows": len(test), "k": k, "run": ours, "export": theirs},
                f"Run:    {_shown(ours, k)} on {len(test):,} pairs\nExport: {_shown(theirs, k)}",
            )
        if vectors is not None:
            factor, share = best_bias_factor(exact, k)
            write_id_vectors(exact, vectors, factor)
            notice(f"Wrote the vectors to {vectors}.")
            figures: dict[str, Any] = {"recall_of_model": share}
            text = f"The vectors alone find {share:.1%} of the model's top {k}"
            if test is not None:
                options = _core.RankOptions(k, method=_core.Method.VECTORS, bias_factor=factor)
                figures |= (alone := _figures(exact, test, options))
                text += f", and give {_shown(alone, k)}"
            report.add("vectors", figures, f"{text}.")
    return report


def _figures(
    catalog: Catalog, test: _core.Interactions, options: _core.RankOptions
) -> dict[str, float]:
    quality = catalog.ranker.evaluate(test, options)
    return {"recall": quality.recall, "ndcg": quality.ndcg}


def _shown(figures: dict[str, float], k: int) -> str:
    return f"recall@{k} {figures['recall']:.4f}, NDCG@{k} {figures['ndcg']:.4f}"
