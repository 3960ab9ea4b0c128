"""Joins the times of a log's blocks, and reads all its dates in one order."""

import numpy as np

from keyrow._base.escaping import shortened
from keyrow._readers.interactions.dates import Order, Seconds, likely_orders, possible_orders
from keyrow._readers.logs.files import LogFiles

_FIRST = ("the day first", "the month first", "the year first")
_ADVICE = "write them as 2024-03-01"


def joined_times(
    files: LogFiles,
    name: str,
    numbers: list[Seconds],
    dates: list[Seconds],
    earlier: list[int] | None,
) -> tuple[Seconds, list[int] | None]:
    """Returns the times, and the `Order`s that these dates and the `earlier` ones may be in, of
    which the first was used. Those are None without dates, and empty if no date needs an order."""
    plain, column = np.concatenate([np.empty(0), *numbers]), f"the column '{shortened(name)}'"
    seconds = np.concatenate([np.empty((len(Order), 0)), *dates], axis=1)
    if seconds.size == 0:
        return plain, earlier
    if plain.size:
        raise files.user_error(f"{column} has both dates and numbers; write all in one way")
    if (seconds == seconds[0]).all() and (not earlier or len(earlier) == 1):
        return seconds[0], earlier or []
    if not (possible := possible_orders(seconds)):
        raise files.user_error(
            f"{column} has dates with the day first and others with the month first; {_ADVICE}"
        )
    orders = [Order(order) for order in earlier or () if order in possible]
    orders = orders or likely_orders(seconds)
    if earlier and len(earlier) > 1 and orders[0] != earlier[0]:
        raise files.user_error(
            f"the dates in {column} have {_FIRST[orders[0]]}, but the model's were ambiguous and "
            f"were read with {_FIRST[earlier[0]]}; {_ADVICE}, and train on all rows again"
        )
    chosen: Seconds = np.ascontiguousarray(seconds[orders[0]])
    for other in orders[1:]:
        # Among a model's dates, even a single one has a place that depends on its order.
        if (seconds[other] != chosen).any() and (
            earlier is not None or (np.diff(seconds[other][chosen.argsort()]) < 0).any()
        ):
            raise files.user_error(
                f"the dates in {column} could have {_FIRST[orders[0]]} or {_FIRST[other]}, and "
                f"their order depends on that; {_ADVICE}"
            )
    return chosen, list(map(int, orders))
