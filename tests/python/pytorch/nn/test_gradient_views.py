"""A gradient that arrives as a view is read in place, unless someone could still change it."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import keyrow as kr
from keyrow._torch.internals.gradient_views import loans
from keyrow._torch.nn import gradient_matrix

IDS = torch.tensor([3, 1, 3, 0])
WEIGHT = torch.arange(33.0).view(3, 11)


@pytest.fixture
def copies(monkeypatch, borrowing):
    """The gradients that were copied, at once or at the end of their pass."""
    made, copy, borrow = [], gradient_matrix._copy, gradient_matrix.borrow_view

    def copy_late(*arguments):
        made.append("late")
        copy(*arguments)

    def borrow_or_copy(*arguments):
        if (owner := borrow(*arguments)) is None:
            made.append("at once")
        return owner

    monkeypatch.setattr(gradient_matrix, "_copy", copy_late)
    monkeypatch.setattr(gradient_matrix, "borrow_view", borrow_or_copy)
    yield made
    assert not loans


class Twins:
    """Two tables of dim 4 and three numbers, joined; in Keyrow, and in torch."""

    def __init__(self):
        self.ours = torch.nn.ModuleList(kr.nn.Embedding(4, init=kr.Constant(0)) for _ in range(2))
        self.theirs = [torch.zeros(4, 4, requires_grad=True) for _ in range(2)]
        self.optimizer = kr.optim.SGD(self.ours, lr=1)

    def joined(self, numbers=lambda x: x):
        """Keyrow's. The numbers come first, so their node is the last to run."""
        first = numbers(torch.ones(4, 3, requires_grad=True) * 2)
        return torch.cat([first, *(module(IDS) for module in self.ours)], 1)

    def check_step(self, *gradients):
        for gradient in gradients:
            torch.cat([torch.ones(4, 3), *(w[IDS] for w in self.theirs)], 1).backward(gradient)
        self.optimizer.step()
        for module, weight in zip(self.ours, self.theirs, strict=True):
            assert_close(module.table.get(range(4)), -weight.grad)


def dense_backward(joined):
    """Returns what reaches `joined`."""
    upstream = torch.randn(4, 3)
    torch.nn.functional.linear(joined, WEIGHT).backward(upstream)
    return upstream @ WEIGHT


def test_a_dense_layers_gradient_is_not_copied(copies):
    twins = Twins()
    twins.check_step(*(dense_backward(twins.joined()) for _ in range(3)))
    assert not copies


def test_a_stacked_gradient_is_not_copied(copies):
    module = kr.nn.Embedding(2, init=kr.Constant(0))
    (module(IDS.view(2, 2)) * torch.arange(8.0).view(2, 2, 2)).sum().backward()
    kr.optim.SGD(module, lr=1).step()
    assert (module.table.get([0, 1, 3]).tolist(), copies) == ([[-6, -7], [-2, -3], [-4, -6]], [])


def test_a_narrow_part_of_a_wide_gradient_does_not_keep_the_rest(copies):
    module = kr.nn.Embedding(1, init=kr.Constant(0))
    (torch.cat([torch.ones(4, 9), module(IDS)], 1) * torch.arange(10.0)).sum().backward()
    kr.optim.SGD(module, lr=1).step()
    assert (module.table.get(3).item(), copies) == (-18, ["late"])


@pytest.mark.parametrize("given", ["whole", "view"])
@pytest.mark.parametrize("writer", ["torch", "numpy", "dlpack", "resize"])
def test_the_callers_buffer_may_be_reused_at_once(copies, given, writer):
    twins, expected = Twins(), torch.randn(4, 11)
    buffer = expected.clone() if given == "whole" else expected.flatten().clone().view(4, 11)
    lend = {"numpy": torch.Tensor.numpy, "dlpack": torch.from_dlpack}.get(writer)
    alias, address = lend(buffer) if lend else buffer, buffer.data_ptr()
    twins.joined().backward(buffer)
    assert buffer.data_ptr() == address
    (alias.resize_(50, 11) if writer == "resize" else alias)[:] = 99
    twins.check_step(expected)
    assert len(copies) == 2
    assert buffer.unique().tolist() == [99]


def test_a_sibling_that_a_hook_keeps_may_be_changed(copies):
    twins, kept = Twins(), []
    expected = dense_backward(twins.joined(lambda x: (x.register_hook(kept.append), x)[1]))
    kept[0].as_strided((44,), (1,), 0).zero_()
    assert kept[0].resize_(50, 3).fill_(2).sum() == 300
    twins.check_step(expected)
    assert copies == ["late"] * 2


def test_a_later_node_may_write_to_the_whole_gradient(copies):
    class Erases(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            gradient.as_strided((44,), (1,), 0).zero_()
            return gradient

    twins = Twins()
    twins.check_step(dense_backward(twins.joined(Erases.apply)))
    assert not copies


def test_threads_may_share_a_gradient(copies):
    first, second, buffer = Twins(), Twins(), torch.ones(44).view(4, 11)
    address = buffer.data_ptr()

    def meanwhile(_):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: second.joined().backward(buffer)).result()

    first.joined(lambda x: (x.register_hook(meanwhile), x)[1]).backward(buffer)
    assert buffer.data_ptr() == address  # Otherwise a third thread could be reading freed memory.
    first.check_step(torch.ones(4, 11))
    second.check_step(torch.ones(4, 11))


def test_a_pass_that_raises_leaves_the_callers_buffer_ordinary(copies):
    def refuse(_):
        raise ZeroDivisionError

    twins, buffer = Twins(), torch.ones(44).view(4, 11)
    with pytest.raises(ZeroDivisionError):
        twins.joined(lambda x: (x.register_hook(refuse), x)[1]).backward(buffer)
    torch.ones(1, requires_grad=True).sum().backward()  # Autograd drops the failed pass by now.
    gc.collect()
    buffer.resize_(50, 11).zero_()
    twins.check_step(torch.ones(4, 11))


def test_by_default_only_a_large_gradient_is_borrowed():
    module, held = kr.nn.Embedding(64), []
    for count in (2047, 2048):
        numbers = torch.ones(count, 1, requires_grad=True) * 2
        numbers.register_hook(lambda gradient: held.append(torch._C._is_cow_tensor(gradient)))
        (torch.cat([numbers, module(torch.arange(count))], 1) * 3).sum().backward()
    assert held == [False, True]
