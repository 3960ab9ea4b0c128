"""Tables of results on standard output."""

import sys
from collections.abc import Iterable, Mapping


def print_table(is_text: Mapping[str, bool], rows: Iterable[Iterable[str]]) -> None:
    """`is_text` has the columns' titles. Numbers are aligned to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title, is_left in is_text.items():
        table.add_column(title, justify="left" if is_left else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 400
    ).print(table)
