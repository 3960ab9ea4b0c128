import inspect
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.testing import assert_close

import keyrow as kr
from helpers import contents, dense_rows, fill, spread

ROWS = 8
KEY = torch.tensor([42])


def ones(dim=1):
    return kr.nn.Embedding(dim, init=kr.Constant(1))


def push(module, gradient, keys=KEY):
    (module(keys) * gradient).sum().backward()


def value(module):
    return module.table.get(KEY).item()


def test_adamw_gives_the_golden_values():
    module = ones()
    optimizer = kr.optim.AdamW(module)
    for gradient, expected in ((0.5, 0.9899600002), (-0.25, 0.9872570315), (0, 0.9851587482)):
        push(module, gradient)
        optimizer.step()
        assert value(module) == pytest.approx(expected, abs=2**-23)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "Adagrad", "RowwiseAdagrad"])
def test_a_zero_gradient_with_zero_eps_is_not_nan(name):
    module = ones()
    optimizer = getattr(kr.optim, name)(module, eps=0, weight_decay=0)
    push(module, 0)
    optimizer.step()
    assert value(module) == 1


@pytest.mark.parametrize(
    "settings",
    [{name: bad} for name in ("lr", "weight_decay") for bad in (-1e-9, 10.001, math.nan, math.inf)]
    + [{"eps": bad} for bad in (-1e-9, 1, math.nan)]
    + [{"betas": bad} for bad in ((1, 0.9), (0.9, 1), (-0.1, 0.9), (0.9, math.nan), (0.9,))],
)
def test_adamw_refuses_what_lies_outside_its_ranges(settings):
    module = ones()
    optimizer = kr.optim.AdamW(module, lr=10, weight_decay=10, betas=(0, 0), eps=0)
    [name] = settings
    with pytest.raises(ValueError, match=name):
        kr.optim.AdamW(module, **settings)
    with pytest.raises(ValueError, match=name):
        kr.optim.AdamW([{"params": module, **settings}])

    # Also when it arrives later. The refused optimizers took nothing, and the step lost nothing.
    good = dict(optimizer.param_groups[0])
    optimizer.param_groups[0].update(settings)
    push(module, 1)
    with pytest.raises(ValueError, match=name):
        optimizer.step()
    assert value(module) == 1
    optimizer.param_groups[0].update(good)
    optimizer.step()
    assert value(module) == -99 - 10


def test_values_are_read_anew_at_each_step():
    module = ones()
    lr, decays = torch.tensor(24.0), [0]
    optimizer = kr.optim.SGD(module, lr=lr, weight_decay=lambda: decays[0])
    push(module, 0.125)
    optimizer.step()
    assert value(module) == -2
    lr.fill_(0.5)
    decays[0] = 1
    push(module, 0)
    optimizer.step()
    assert value(module) == -1


flags, decay = st.booleans(), st.sampled_from([0, 0.1])
ADAM = st.fixed_dictionaries(
    {
        "lr": st.just(0.05),
        "betas": st.sampled_from([(0.9, 0.999), (0.0, 0.5)]),
        "eps": st.just(1e-3),
        "weight_decay": decay,
        "amsgrad": flags,
        "maximize": flags,
    }
)
TORCH_SETTINGS = {
    "SGD": st.fixed_dictionaries({"lr": st.just(0.1), "weight_decay": decay, "maximize": flags}),
    "Adam": ADAM,
    "AdamW": ADAM,
    "Adagrad": st.fixed_dictionaries(
        {
            "lr": st.just(0.1),
            "lr_decay": decay,
            "weight_decay": decay,
            "initial_accumulator_value": decay,
            "eps": st.just(1e-3),
            "maximize": flags,
        }
    ),
}


@pytest.mark.parametrize("name", TORCH_SETTINGS)
@given(data=st.data(), dim=st.sampled_from([1, 3, 16, 17, 70]), ids=st.integers(1, 30))
def test_touched_rows_follow_torch_and_the_others_stay(name, data, dim, ids):
    settings = data.draw(TORCH_SETTINGS[name])
    weight = torch.randn(ROWS, dim).double().requires_grad_()
    module = kr.nn.Embedding(dim)
    fill(module.table, weight)
    ours = getattr(kr.optim, name)(module, **settings)
    theirs = getattr(torch.optim, name)([weight], **settings)
    for _ in range(6):
        rows, gradient = torch.randint(ROWS, (ids,)), torch.randn(ids, dim)
        for part in torch.arange(ids).chunk(2):
            module(spread(rows[part])).backward(gradient[part])
        ours.step()

        weight[rows].backward(gradient.double())
        untouched = ~torch.isin(torch.arange(ROWS), rows)
        before = {"weight": weight, **theirs.state[weight]}
        before = {key: tensor.detach().clone() for key, tensor in before.items()}
        theirs.step()
        theirs.zero_grad()
        for key, tensor in {"weight": weight.data, **theirs.state[weight]}.items():
            if tensor.dim() == 2:
                tensor[untouched] = before[key][untouched] if key in before else 0
        assert_close(dense_rows(module.table, ROWS), weight.detach().float())


def reference_step(name, weight, gradient, state, step):
    """One step in float64 with the defaults and `lr=0.1`, from the published formulas."""
    if name == "SGD":
        return weight - 0.1 * gradient
    if name == "FTRL":  # With l1=0.2 and l2=0.5.
        z, n = state
        z += gradient - ((n + gradient**2).sqrt() - n.sqrt()) / 0.1 * weight
        n += gradient**2
        return -z.sign() * (z.abs() - 0.2).clamp(min=0) / ((1 + n.sqrt()) / 0.1 + 0.5)
    if "Adagrad" in name:
        state[0] += gradient**2 if name == "Adagrad" else (gradient**2).mean(-1, keepdim=True)
        return weight - 0.1 * gradient / (state[0].sqrt() + 1e-10)
    state[0] = 0.9 * state[0] + 0.1 * gradient
    state[1] = 0.999 * state[1] + 0.001 * gradient**2
    move = state[0] / (1 - 0.9**step) / ((state[1] / (1 - 0.999**step)).sqrt() + 1e-8)
    return weight * (1 - 0.1 * (0.004 if name == "AdamW" else 0)) - 0.1 * move


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "RowwiseAdagrad", "Adam", "AdamW", "FTRL"])
@given(
    dim=st.sampled_from([1, 3, 16, 17, 70]),
    dtype=st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
    ids=st.integers(1, 30),
)
def test_each_step_matches_float64_to_the_rows_last_digit(name, dim, dtype, ids):
    module = kr.nn.Embedding(dim, dtype=dtype)
    fill(module.table, torch.randn(ROWS, dim))
    extra = {"l1": 0.2, "l2": 0.5} if name == "FTRL" else {}
    optimizer = getattr(kr.optim, name)(module, lr=0.1, **extra)
    states = torch.zeros(ROWS, 2, dim, dtype=torch.float64)
    for step in range(1, 6):
        expected = dense_rows(module.table, ROWS).double()
        # Eighths add up exactly, so that a sum near zero has no rounding error to be blown up.
        rows, gradient = torch.randint(ROWS, (ids,)), torch.randint(-16, 17, (ids, dim)) / 8
        module(spread(rows)).backward(gradient)
        optimizer.step()
        for row in rows.unique():
            total = gradient[rows == row].double().sum(0)
            expected[row] = reference_step(name, expected[row], total, states[row], step)
        actual = dense_rows(module.table, ROWS).double()
        assert_close(actual, expected, rtol=torch.finfo(dtype).eps, atol=2e-6)


def test_updates_below_a_bfloat16_digit_add_up():
    module = kr.nn.Embedding(64, dtype=torch.bfloat16, init=kr.Constant(1.5))
    optimizer = kr.optim.SGD(module, lr=1)
    keys, digit = torch.arange(64), 2**-7
    for _ in range(400):
        push(module, digit / 100, keys)
        optimizer.step()
    moves = (1.5 - module.table.get(keys)) / digit  # Each is binomial: 400 tries at 1%.
    assert moves.mean().item() == pytest.approx(4, abs=5 * 2 / 64)
    assert moves.std().item() == pytest.approx(2, abs=0.15)


def test_micro_batches_equal_one_joined_batch():
    joined, apart = ones(3), ones(3)
    optimizer = kr.optim.Adam([joined, apart])
    keys, gradient = torch.tensor([1, 2, 1, 1]), torch.randn(4, 3)
    push(joined, gradient, keys)
    push(apart, gradient[:2], keys[:2])
    push(apart, gradient[2:], keys[2:])
    optimizer.step()
    assert contents(apart.table) == contents(joined.table)


def test_recsdk_names():
    module = ones()
    optimizer = kr.optim.AdamWOptimizer(module, 0.02, 0.1, 0.8, 0.9, 1e-6, name="x" * 128)
    settings = {"lr": 0.02, "weight_decay": 0.1, "betas": (0.8, 0.9), "eps": 1e-6}
    assert settings.items() <= optimizer.param_groups[0].items()
    for bad in ({"name": ""}, {"name": "x" * 129}, {"learning_rate": 11}, {"beta_2": 1}):
        with pytest.raises(ValueError, match="AdamW"):
            kr.optim.AdamWOptimizer(module, **bad)
    optimizer = kr.optim.AdamWOptimizer(module)
    push(module, 0.5)
    optimizer.step()
    assert value(module) == pytest.approx(0.9899600002)


def test_gradients_that_nobody_can_apply_are_reported():
    module = ones()
    for _ in range(8):
        sum(module(KEY) for _ in range(30)).backward()
    with pytest.raises(RuntimeError, match="no optimizer"):
        push(module, 1)
    optimizer = kr.optim.SGD(module, lr=1)
    for _ in range(20):
        push(module, 1)
    optimizer.step()
    assert value(module) == 1 - 260


def test_repeated_backward_through_one_graph_is_reported_too():
    loss = ones()(KEY).sum()
    for _ in range(8):
        loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="no optimizer"):
        loss.backward()


def test_rowwise_adagrad_keeps_the_sum_of_mean_squares():
    module = ones(2)
    optimizer = kr.optim.RowwiseAdagrad(module, lr=1)
    for gradient in ([1.0, 7.0], [12.0, -12.0]):
        push(module, torch.tensor(gradient))
        optimizer.step()
    assert_close(module.table.get(42), torch.tensor([1 - 1 / 5 - 12 / 13, 1 - 7 / 5 + 12 / 13]))


def test_rows_change_only_in_step_and_zero_grad_drops_what_is_pending():
    module = ones()
    optimizer = kr.optim.AdamW(module)
    push(module, 7)
    assert value(module) == 1
    optimizer.zero_grad()
    optimizer.step()
    push(module, 0.5)
    optimizer.step()
    optimizer.step()
    assert value(module) == pytest.approx(0.9899600002)  # Steps without a gradient did not count.


def test_a_gradient_whose_row_has_gone_is_dropped():
    module = ones()
    optimizer = kr.optim.SGD(module, lr=1)
    output = module(torch.tensor([1, 2, 3]))
    module.table.erase([1, 2])
    module(torch.tensor([2, 9]))
    output.sum().backward()
    optimizer.step()
    assert contents(module.table) == ([2, 3, 9], [[1], [0], [1]])


def test_a_second_optimizer_takes_over_with_fresh_state():
    module = ones()
    old = kr.optim.RowwiseAdagrad(module, lr=0.25)
    push(module, 100)
    old.step()
    new = kr.optim.RowwiseAdagrad(module, lr=0.25)
    push(module, 1)
    with pytest.raises(RuntimeError, match="taken over"):
        old.step()
    new.step()
    assert value(module) == 0.5


def test_groups_have_their_own_settings():
    modules = [ones() for _ in range(3)]
    optimizer = kr.optim.SGD([{"params": modules[0], "lr": 1}, {"params": [modules[1].table]}], 0.5)
    optimizer.add_param_group({"params": modules[2], "lr": 0.25, "name": "late"})
    for module in modules:
        push(module, 1)
    optimizer.step()
    assert [value(module) for module in modules] == [0, 0.5, 0.75]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: kr.optim.SGD(m.parameters()), TypeError, "dense tensor"),
        (lambda m: kr.optim.SGD(torch.ones(3)), TypeError, "dense tensor"),
        (lambda m: kr.optim.SGD([{"params": m}, {"params": m[1].weight}]), TypeError, "dense"),
        (lambda m: kr.optim.SGD(m, momentum=0.9), TypeError, "momentum"),
        (lambda m: kr.optim.SGD([{"params": m, "momentum": 0.9}]), TypeError, "momentum"),
        (lambda m: kr.optim.SGD(m, lr="0.1"), TypeError, "must be a number"),
        (lambda m: kr.optim.SGD(m[1]), ValueError, "no Keyrow table"),
        (lambda m: kr.optim.SGD([{"params": m}, {"params": m[0]}]), ValueError, "more than once"),
    ],
)
def test_a_refused_optimizer_takes_nothing_over(call, error, message):
    model = torch.nn.Sequential(ones(), torch.nn.Linear(1, 1))
    optimizer = kr.optim.SGD(model, lr=1)
    with pytest.raises(error, match=message):
        call(model)
    push(model[0], 1)
    optimizer.step()
    assert value(model[0]) == 0


def test_combined_is_one_optimizer():
    module, dense = ones(), torch.ones(1, requires_grad=True)
    optimizer = kr.optim.Combined(kr.optim.SGD(module, lr=0.5), torch.optim.SGD([dense], lr=0.25))
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    calls = []

    def closure():
        optimizer.zero_grad()
        calls.append(loss := (module(KEY) + dense).sum())
        loss.backward()
        return loss

    for _ in range(2):
        assert optimizer.step(closure) is calls[-1]
        scheduler.step()
    assert (len(calls), value(module), dense.item()) == (2, 0.25, 0.625)


@pytest.mark.parametrize("fault", ["lr", "taken over"])
def test_combined_refuses_before_any_part_has_moved(fault):
    first, second, dense = ones(), ones(), torch.ones(1, requires_grad=True)
    optimizer = kr.optim.Combined(
        torch.optim.SGD([dense], lr=1), kr.optim.SGD(first), kr.optim.SGD(second)
    )
    push(first, dense)
    if fault == "lr":
        optimizer.param_groups[2]["lr"] = math.nan
    else:
        kr.optim.SGD(second)
    with pytest.raises((ValueError, RuntimeError), match=fault):
        optimizer.step()
    assert (dense.item(), value(first)) == (1, 1)


def test_combined_reads_a_callable_once_a_step():
    module, rates = ones(), iter([0.5, 0.25])
    sparse = kr.optim.SGD(module)
    sparse.param_groups[0]["lr"] = lambda: next(rates)
    optimizer = kr.optim.Combined(sparse)
    for _ in range(2):
        push(module, 1)
        optimizer.step()
    assert value(module) == 0.25


def test_hooks_and_the_profiler_see_each_step():
    optimizer, seen = kr.optim.SGD(kr.nn.Embedding(1)), []
    for register in (
        optimizer.register_step_pre_hook,
        optimizer.register_step_post_hook,
        register_optimizer_step_pre_hook,
        register_optimizer_step_post_hook,
    ):
        with register(lambda own, *_: seen.append(own)):
            assert optimizer.step(lambda: 7) == 7
        optimizer.step()
    assert seen == [optimizer] * 4
    with torch.autograd.profiler.profile() as profile:
        optimizer.step()
    assert "Optimizer.step#SGD.step" in [event.name for event in profile.function_events]


def test_hooks_get_the_closure_as_it_was_passed():
    optimizer = kr.optim.SGD(kr.nn.Embedding(1))
    assert list(inspect.signature(optimizer.step).parameters) == ["closure"]
    optimizer.register_step_pre_hook(
        lambda _, args, kwargs: (args, {"closure": lambda: kwargs["closure"]() + 1})
    )
    assert optimizer.step(closure=lambda: 7) == 8


def test_a_setting_is_read_anew_however_it_changes():
    module = kr.nn.Embedding(1, init=kr.Constant(0))
    optimizer, rate = kr.optim.SGD(module, lr=1), torch.tensor(100.0)
    for lr in (1, 10, rate, rate, 10, 10):
        optimizer.param_groups[0]["lr"] = lr
        module(torch.tensor([0])).sum().backward()
        optimizer.step()
        rate *= 10 if lr is rate else 1
    assert module.table.get(0).item() == -1131
