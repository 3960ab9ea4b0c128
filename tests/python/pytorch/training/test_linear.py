"""The trainer's linear layer against torch's, in float64."""

import pytest
import torch
from torch.nn.functional import linear

import keyrow as kr
from keyrow._torch.training.linear import OneDnnLinear

pytestmark = pytest.mark.cpu_engine


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("layout", ["plain", "transposed", "sliced"])
def test_large_products_and_their_derivatives_are_torchs(bias, layout):
    layer, wide = OneDnnLinear(torch.nn.Linear(131, 67, bias)), torch.randn(300, 262)
    views = {"plain": wide[:, :131].clone(), "transposed": wide.T[:131].contiguous().T}
    inputs = [views.get(layout, wide[:, ::2]).requires_grad_(), *layer.parameters()]
    doubles = [tensor.detach().double().requires_grad_() for tensor in inputs]

    def derivatives(result, leaves):
        first = torch.autograd.grad(result.square().sum() / 300, leaves, create_graph=True)
        second = torch.autograd.grad(
            sum(g.square().sum() for g in first), leaves, retain_graph=True
        )
        return result, *first, *second, *torch.autograd.grad(result.sum(), leaves)

    result = layer(inputs[0])
    assert "Product" in type(result.grad_fn).__name__
    for ours, exact in zip(
        derivatives(result, inputs), derivatives(linear(*doubles), doubles), strict=True
    ):
        assert (ours - exact).abs().max() <= 300 * 2**-24 * exact.abs().max()


def test_autocast_and_compilers_get_torchs_own():
    layer, rows = OneDnnLinear(torch.nn.Linear(131, 67)), torch.randn(300, 131)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(rows).dtype is torch.bfloat16
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(rows), layer(rows))


@pytest.mark.parametrize("vendor", ["AuthenticAMD", "GenuineIntel"])
def test_only_the_command_uses_it_and_only_on_amd(keyrow, log, monkeypatch, vendor):
    (processors := log.with_name("cpuinfo")).write_text(f"vendor_id\t: {vendor}\n")
    monkeypatch.setattr("keyrow._torch.training.linear._PROCESSORS", processors)
    with torch.autograd.profiler.profile() as profile:
        assert keyrow("train", log, "--model", "dlrm", "--no-amp")[0] == 0
    names = {event.name for event in profile.function_events}
    assert ("mkldnn::_linear_pointwise" in names) is (vendor == "AuthenticAMD")
    model = kr.models.DCN([kr.TableConfig("t", 4)], 3)
    kinds = {type(layer) for layer in model.modules() if isinstance(layer, torch.nn.Linear)}
    assert kinds == {torch.nn.Linear}
