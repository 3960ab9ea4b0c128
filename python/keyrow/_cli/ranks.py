"""A command as one rank of a job: joining the others, and reporting an error once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from keyrow._api.runs import scoring_group
from keyrow._base.errors import UserError
from keyrow._base.escaping import escaped
from keyrow._base.processes import RankError
from keyrow._learn.process_group import ProcessGroup
from keyrow._readers.ranks import reading_together
from keyrow._runs.settings import Place


@contextmanager
def reporting_lost_ranks() -> Iterator[None]:
    try:
        yield
    except RankError as error:
        print(f"error: {escaped(str(error)).removeprefix('[shard] ')}", file=sys.stderr)
        raise typer.Exit(1) from None


@contextmanager
def reported_once(group: ProcessGroup, kind: type[UserError] = UserError) -> Iterator[None]:
    """Surrounds work whose errors of this kind reach all ranks. Only rank 0 prints them."""
    try:
        yield
    except kind:
        if group.rank > 0:
            raise typer.Exit(2) from None
        raise


@contextmanager
def scoring_together(place: Place, timeout: float) -> Iterator[ProcessGroup]:
    """Surrounds all the work of `eval` or `predict`. A mistake on any rank ends it on all."""
    with (
        reporting_lost_ranks(),
        scoring_group(place, timeout) as group,
        reported_once(group),
        group.together("the end of scoring"),
        reading_together(group),
    ):
        yield group
