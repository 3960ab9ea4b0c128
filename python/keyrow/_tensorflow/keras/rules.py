"""The optimizers for tables, with Keras's names and defaults.

Each also takes what every Keras optimizer does, but for `clipvalue`, and `layers`: the layers, or
their names, whose tables it trains in a `Combined`.
"""

from typing import Any

import keras

from keyrow._base.public import public
from keyrow._tensorflow.keras.table_optimizer import TableOptimizer

_registered = keras.saving.register_keras_serializable("keyrow")


def _require(optimizer: str, name: str, value: Any, supported: Any, remedy: str = "") -> None:
    if value != supported:
        raise ValueError(f"[{optimizer}] for a table, {name} must be {supported}{remedy}")


@public("keyrow.keras")
@_registered
class SGD(TableOptimizer):
    """Stochastic gradient descent, without momentum."""

    _rule, _arguments = "sgd", ("momentum", "nesterov")

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float | None = None,
        **options: Any,
    ) -> None:
        _require("SGD", "momentum", momentum, 0, ". kk.Adam has momentum")
        super().__init__(learning_rate, (momentum, nesterov), weight_decay=weight_decay, **options)

    def _values(self) -> dict[str, Any]:
        return {}


class _AnyAdagrad(TableOptimizer):
    _arguments = ("initial_accumulator_value", "epsilon")
    _rule_decays_rows = False

    def __init__(
        self,
        learning_rate: Any = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        weight_decay: float | None = None,
        **options: Any,
    ) -> None:
        values = (initial_accumulator_value, epsilon)
        super().__init__(learning_rate, values, weight_decay=weight_decay, **options)

    def _values(self) -> dict[str, Any]:
        return {"initial_accumulator_value": self.initial_accumulator_value, "eps": self.epsilon}


@public("keyrow.keras")
@_registered
class Adagrad(_AnyAdagrad):
    """Adagrad on the touched rows."""

    _rule = "adagrad"


@public("keyrow.keras")
@_registered
class RowwiseAdagrad(_AnyAdagrad):
    """Adagrad with one accumulator per row: the running sum of the mean squared gradient."""

    _rule = "rowwise_adagrad"


@public("keyrow.keras")
@_registered
class Adam(TableOptimizer):
    """Adam on the touched rows, with the table's step count for bias correction."""

    _rule = "adamw"  # In Keras, Adam's weight decay is decoupled too.
    _arguments = ("beta_1", "beta_2", "epsilon", "amsgrad")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        weight_decay: float | None = None,
        **options: Any,
    ) -> None:
        values = (beta_1, beta_2, epsilon, amsgrad)
        super().__init__(learning_rate, values, weight_decay=weight_decay, **options)

    def _values(self) -> dict[str, Any]:
        betas = {"beta1": self.beta_1, "beta2": self.beta_2}
        return {**betas, "eps": self.epsilon, "amsgrad": self.amsgrad}


@public("keyrow.keras")
@_registered
class AdamW(Adam):
    """`Adam` with a weight decay of 0.004 by default."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, weight_decay, **options)


@public("keyrow.keras")
@_registered
class FTRL(TableOptimizer):
    """FTRL-Proximal (McMahan et al., 2013). L1 sets small weights to exactly zero."""

    _rule = "ftrl"
    _arguments = (
        "learning_rate_power",
        "initial_accumulator_value",
        "l1_regularization_strength",
        "l2_regularization_strength",
        "l2_shrinkage_regularization_strength",
        "beta",
    )
    _rule_decays_rows = False

    def __init__(
        self,
        learning_rate: Any = 0.001,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float = 0.0,
        weight_decay: float | None = None,
        **options: Any,
    ) -> None:
        shrinkage = l2_shrinkage_regularization_strength
        _require("FTRL", "learning_rate_power", learning_rate_power, -0.5)
        _require("FTRL", "l2_shrinkage_regularization_strength", shrinkage, 0)
        strengths = (l1_regularization_strength, l2_regularization_strength, shrinkage)
        values = (learning_rate_power, initial_accumulator_value, *strengths, beta)
        super().__init__(learning_rate, values, weight_decay=weight_decay, **options)

    def _values(self) -> dict[str, Any]:
        # Keras's penalty is l2 * w^2, where the paper's is half of that.
        l1, l2 = self.l1_regularization_strength, 2 * self.l2_regularization_strength
        return {"beta": self.beta, "l1": l1, "l2": l2, "initial_n": self.initial_accumulator_value}
