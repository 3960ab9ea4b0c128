"""Private: the compiler's list of tensor subclasses that it must not trace.

Buys: under `torch.compile`, a table's `grad` and `requires_grad` are still its properties.
Assumes: the setting's name, and that a new thread's copy of it starts from its default.
Tests: `test_zero_grad_and_clipping_through_the_model` and
`test_under_ddp_fsdp_and_a_compiler_on_a_thread`.
"""

import torch


def exclude_from_tracing(*subclasses: type[torch.Tensor]) -> None:
    """The compiler then treats their instances as Python objects, on all threads."""
    config = torch._dynamo.config
    config.nontraceable_tensor_subclasses.update(subclasses)
    config._config["nontraceable_tensor_subclasses"].default.update(subclasses)  # type: ignore[attr-defined]
