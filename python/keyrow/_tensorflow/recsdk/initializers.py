"""From TensorFlow's and Keras's initializers to Keyrow's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keyrow._base.escaping import shortened
from keyrow._tables.initializers import Constant, Initializer, Normal, TruncatedNormal, Uniform

_LIBRARIES = ("tensorflow", "keras", "tf_keras")
_EQUIVALENTS: dict[str, Callable[[Any], Initializer]] = {
    "RandomNormal": lambda given: Normal(given.mean, given.stddev),
    "TruncatedNormal": lambda given: TruncatedNormal(given.mean, given.stddev),
    "RandomUniform": lambda given: Uniform(
        given.minval, 1.0 if given.maxval is None else given.maxval
    ),
    "Constant": lambda given: Constant(np.unique(given.value).item()),
    "Zeros": lambda _: Constant(0.0),
    "Ones": lambda _: Constant(1.0),
}


def converted(initializer: Any) -> tuple[Initializer, int | None]:
    """Its equivalent, and its seed. A row's first value cannot depend on the table's size or on
    other rows, and a user's class may compute anything, so those are refused."""
    if isinstance(initializer, Initializer):
        return initializer, None
    kind = initializer if isinstance(initializer, type) else type(initializer)
    if kind.__module__.partition(".")[0] not in _LIBRARIES or kind.__name__ not in _EQUIVALENTS:
        raise ValueError(
            f"[table] initializer = {shortened(kind.__name__)} cannot be honoured by a table that "
            "grows. Use TensorFlow's random_normal, truncated_normal, random_uniform, constant, "
            "zeros or ones initializer"
        )
    try:
        given = kind() if initializer is kind else initializer
        seed = getattr(given, "seed", None)
        # Keras draws a seed where it was given none, and keeps the given one apart.
        seed = getattr(given, "_init_seed", seed)
        return _EQUIVALENTS[kind.__name__](given), None if seed is None else int(seed)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"[table] the {kind.__name__} initializer cannot be honoured: each of its arguments "
            f"must be one finite number in its range ({shortened(str(error), 200)})"
        ) from None
