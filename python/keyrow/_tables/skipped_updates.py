"""The warning for updates that a step has left out."""

import warnings
from collections.abc import Sequence

from keyrow._base.escaping import shortened


def warn_of_skipped_updates(tables: Sequence[str]) -> None:
    # The text has no count, so that Python shows it once for each table and not at every step.
    for name in tables:
        warnings.warn(
            f"table '{shortened(name)}' skipped updates that would have made a row or its "
            "optimizer state NaN or infinite; stats()['skipped_updates'] counts them. Check the "
            "loss, or lower the learning rate",
            RuntimeWarning,
            stacklevel=1,
        )
