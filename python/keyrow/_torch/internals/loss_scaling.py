"""Private: how `GradScaler` and Lightning ask an optimizer whether it handles loss scaling.

Buys: a step that the scaler skips still drops the tables' gradients, and Lightning still clips.
Assumes: both read `_step_supports_amp_scaling`, Lightning in `_optimizer_handles_unscaling`.
Tests: `test_an_inf_skips_the_whole_step` and `test_lightning_with_a_loss_scaler`.
"""

import inspect

import torch

# The operator by which the scaler unscales gradients. Its third argument is the factor.
UNSCALE_OPERATOR = "_amp_foreach_non_finite_check_and_unscale_"

# Multiplies a list of tensors in place, in one kernel launch on a GPU.
multiply_all = torch._foreach_mul_


class HandlesLossScaling:
    """For an optimizer whose `step` reads the `found_inf` and `grad_scale` that the scaler sets."""

    @property
    def _step_supports_amp_scaling(self) -> bool:
        # The scaler must get True, or it would not call `step` after an infinity. Lightning takes
        # True to mean that gradients cannot be unscaled before the step, and refuses to clip them.
        # Ours can be, so it must get False. Only the caller tells the two questions apart.
        frame = inspect.currentframe()
        caller = frame.f_back if frame else None
        del frame  # A frame that refers to itself would keep the optimizer alive.
        return caller is None or caller.f_code.co_name != "_optimizer_handles_unscaling"
