"""A lookup and its backward as registered operators, which `torch.compile` puts into its graphs.

A graph holds nothing of one module or process: the module comes as an input, a tensor with its
number. So copies of a model share their graphs, and so may processes, through Inductor's cache.
An eager lookup does not come this way, since torch's dispatcher would take longer than it does.
"""

import itertools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import torch

from keyrow._base import _core
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.eager import refuse_export
from keyrow._torch.internals.effects import keep_in_order, never_recomputed, will_run
from keyrow._torch.nn.autograd import TRIGGER, TRIGGER_NODE, weight_gradient
from keyrow._torch.nn.batch import Layout
from keyrow._torch.nn.gradient_matrix import raw_matrix, with_dense_rows
from keyrow._torch.nn.local import pool, read_rows

if TYPE_CHECKING:
    from keyrow._torch.nn.module import TableModule

_FORMS, _MODES = list(_core.BagFormat), list(_core.LookupMode)
_TAGS = (torch.Tag.cudagraph_unsafe,)  # A replay would skip the engine's work on the host.


class _PlanMemory(bytearray):
    """The memory of a tensor that stands for a plan. The plan lives as long as that tensor does:
    until the backward pass, or until the lookup's outputs are gone."""

    plan: _core.Plan


_numbers = itertools.count()
_modules: "weakref.WeakValueDictionary[int, TableModule]" = weakref.WeakValueDictionary()
_plans: "weakref.WeakValueDictionary[int, _PlanMemory]" = weakref.WeakValueDictionary()


def new_handle(module: "TableModule") -> torch.Tensor:
    """The tensor that stands for this module in a graph."""
    _modules[number := next(_numbers)] = module
    with torch.inference_mode(False):
        return torch.tensor([number], device="cpu")


def traced_lookup(
    module: "TableModule",
    inputs: list[int],
    shapes: Sequence[tuple[int, int]],
    ids: torch.Tensor,
    layout: Layout,
    weights: torch.Tensor | None,
    mode: _core.LookupMode,
    pooled: bool,
) -> list[torch.Tensor]:
    """The outputs, which have these shapes: one if pooled, and otherwise one for each feature."""
    refuse_export("lookup")
    grad_enabled = torch.is_grad_enabled()
    trains = [grad_enabled and table.requires_grad for table in module._feature_tables()]
    learns = weights is not None and weights.requires_grad
    bags, form, input_count, samples, _ = layout
    results: list[torch.Tensor] = torch.ops.keyrow.lookup(
        module._graph_handle,
        TRIGGER if any(trains) else None,
        weights,
        ids,
        bags,
        _FORMS.index(form),
        input_count,
        samples,
        inputs,
        _MODES.index(mode),
        pooled,
        [size for shape in shapes for size in shape],
        [any(trains) or learns] if pooled else trains,
        module.device,
    )
    return results[:-1]


def _run_lookup(
    handle: torch.Tensor,
    trigger: torch.Tensor | None,
    weights: torch.Tensor | None,
    ids: torch.Tensor,
    bags: torch.Tensor | None,
    form: int,
    input_count: int,
    samples: int,
    inputs: Sequence[int],
    mode: int,
    pooled: bool,
    sizes: Sequence[int],
    differentiable: Sequence[bool],
    device: torch.device,
) -> list[torch.Tensor]:
    """Returns the outputs, whose rows and columns are in `sizes`, and then the plan."""
    module = _modules[int(handle)]
    module._check_ddp(trigger is not None)
    features = cast(_core.Features, module._features_at(list(inputs)))
    layout = bags, _FORMS[form], input_count, samples, ()
    if pooled:
        plan, output = pool(features, sizes[1], ids, layout, weights, _MODES[mode], device)
        return [output, _as_tensor(plan)]
    plan, outputs = read_rows(features, _pairs(sizes), ids, layout, _MODES[mode], device)
    return [*outputs, _as_tensor(plan)]


@torch.library.custom_op("keyrow::lookup_backward", mutates_args=(), tags=_TAGS)
@with_torchs_spare_memory
def _lookup_backward(plan: torch.Tensor, gradient: torch.Tensor, output: int) -> None:
    if will_run(TRIGGER_NODE) and (native := _as_plan(plan)).trains(output):
        # Without an owner the engine copies. It must: a compiler reuses the gradient's memory.
        dense = with_dense_rows(gradient)
        native.backward(raw_matrix(dense), None, output)


@torch.library.custom_op("keyrow::weight_gradient", mutates_args=(), tags=_TAGS)
def _weight_gradient(plan: torch.Tensor, gradient: torch.Tensor, count: int) -> torch.Tensor:
    return weight_gradient(_as_plan(plan), gradient, (count,))


def _lookup_once(*arguments: Any) -> list[torch.Tensor]:
    with never_recomputed():
        results: list[torch.Tensor] = _lookup(*arguments)
    return results


def _fake_lookup(*arguments: Any) -> list[torch.Tensor]:
    *_, sizes, _, device = arguments
    outputs = [torch.empty(shape, dtype=torch.float32, device=device) for shape in _pairs(sizes)]
    return [*outputs, torch.empty(1, dtype=torch.int64, device="cpu")]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    _, _, weights, *_, differentiable, _ = inputs
    ctx.weight_count = None if weights is None else weights.shape[0]
    ctx.save_for_backward(output[-1])
    ctx.set_materialize_grads(False)  # A gradient of zeros would count as a use of the rows.
    ctx.mark_non_differentiable(*(output[i] for i, flag in enumerate(differentiable) if not flag))


def _backward(ctx: Any, gradients: list[torch.Tensor | None]) -> tuple[Any, ...]:
    [plan] = ctx.saved_tensors
    results: list[torch.Tensor | None] = [None] * len(ctx.needs_input_grad)
    _, for_tables, for_weights, *_ = ctx.needs_input_grad
    for output, gradient in enumerate(gradients[:-1]):
        if gradient is not None and for_weights:
            results[2] = _weight_gradient(plan, gradient, ctx.weight_count)
        if gradient is not None and for_tables:
            _lookup_backward(plan, gradient, output)
            results[1] = torch.zeros(0, device="cpu")
    return tuple(results)


_lookup = torch.library.custom_op("keyrow::run_lookup", _run_lookup, mutates_args=(), tags=_TAGS)
_lookup.register_fake(_fake_lookup)
_lookup.register_autograd(_backward, setup_context=_save)
_lookup_backward.register_fake(lambda plan, gradient, output: None)
_weight_gradient.register_fake(lambda plan, gradient, count: gradient.new_empty(count))
keep_in_order(_lookup)
keep_in_order(_lookup_backward)
torch.library.define("keyrow::lookup", torch.library.infer_schema(_run_lookup, mutates_args=()))
torch.library.impl("keyrow::lookup", "CompositeImplicitAutograd", _lookup_once)


def _pairs(sizes: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(sizes[::2], sizes[1::2], strict=True))


def _as_tensor(plan: _core.Plan) -> torch.Tensor:
    number = next(_numbers)
    memory = _plans[number] = _PlanMemory(8)
    memory.plan = plan
    return torch.frombuffer(memory, dtype=torch.int64).fill_(number)


def _as_plan(tensor: torch.Tensor) -> _core.Plan:
    if (memory := _plans.get(int(tensor))) is None:
        raise RuntimeError(
            "[backward] a hook on saved tensors has replaced a compiled lookup's plan by a copy. "
            "Let it keep tensors that are on the CPU as they are"
        )
    return memory.plan
