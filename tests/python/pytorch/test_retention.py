"""Admission and eviction as a user sees them. tests/cpp has the comparison with a model."""

import pytest
import torch

import keyrow as kr
from helpers import contents


class Trained:
    def __init__(self, **options):
        self.module = kr.nn.Embedding(1, init=kr.Constant(1), **options)
        self.optimizer = kr.optim.RowwiseAdagrad(self.module, lr=0.25)

    def step(self, *keys, insert=True):
        """Returns the table's keys after a step on these."""
        if keys:
            self.module(torch.tensor(keys), insert=insert).sum().backward()
        self.optimizer.step()
        return self.module.table.keys().tolist()


def test_a_key_gets_its_row_at_the_end_of_the_step_that_reaches_min_count():
    run = Trained(min_count=3, padding_idx=0)
    assert run.step(1, 2, 2, 0, 0, 0) == []
    assert run.step(1, 1, insert=False) == []
    assert run.module(torch.tensor([1, 1, 1])).tolist() == [[0]] * 3  # No gradient, so no count.
    assert run.step(1, 2) == [2]
    assert contents(run.module.table) == ([2], [[1]])
    assert run.step(1, 2) == [1, 2]
    assert contents(run.module.table) == ([1, 2], [[1], [0.75]])


@pytest.mark.parametrize(("eviction", "kept"), [("lru", [2, 3]), ("lfu", [1, 3])])
def test_who_goes(eviction, kept):
    run = Trained(max_rows=2, eviction=eviction)
    run.step(1, 1, 1)
    run.step(2)
    assert run.step(3) == kept
    assert run.module.table.stats()["evictions"] == 1


@pytest.mark.parametrize("order", [(5, -7, 6, 0), (0, 6, -7, 5)])
def test_ties_go_by_key(order):
    assert Trained(max_rows=2).step(*order) == [5, 6]


def test_only_inserting_lookups_keep_a_row_alive():
    run = Trained(ttl_steps=2)
    run.step(1, 2)
    assert run.step(1, insert=False) == [1, 2]
    assert run.step(2) == [1, 2]
    assert run.step() == [2]
    run.module.requires_grad_(False)
    assert [run.step() for _ in range(5)][-1] == [2]


def test_a_key_that_comes_back_starts_afresh():
    run = Trained(max_rows=1)
    for key in (1, 1, 2, 1):
        run.step(key)
    assert contents(run.module.table) == ([1], [[0.75]])


def test_a_gradient_never_reaches_the_next_owner_of_an_evicted_row():
    run = Trained(max_rows=1)
    late = run.module(torch.tensor([1]))
    run.step(2)
    run.module(torch.tensor([3]))
    late.sum().backward()
    run.module.table.erase([2])
    run.step()
    assert contents(run.module.table) == ([3], [[1]])


def test_rows_that_never_had_a_gradient_do_not_push_out_trained_ones():
    run = Trained(max_rows=2)
    run.step(1, 2)
    run.module(torch.tensor([8, 9]))
    assert run.step() == [1, 2]
