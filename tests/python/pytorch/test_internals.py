"""Torch's private names stay in `_torch/internals/`, and what those files assume still holds."""

import ast
import re
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.utils.flop_counter import FlopCounterMode

import keyrow as kr
from helpers import ROOT
from keyrow._torch.eager import is_plain_eager
from keyrow._torch.internals.group_timeout import timeout_of
from keyrow._torch.internals.state_dict_keys import EXTRA_STATE, without_wrappers
from ranks import on_ranks

pytestmark = pytest.mark.cpu_engine

PACKAGE = Path(kr.__file__).parent
INTERNALS = PACKAGE / "_torch" / "internals"
NOT_TORCHS = {"_asdict", "_fields", "_replace", "_input_ids"}  # A named tuple's, and a suffix.


def names_defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] if getattr(node.value, "id", None) == "self" else []


def violations(tree, ours):
    """Private names that Keyrow does not define, or that a module or an optimizer inherits."""
    inherited = {*dir(torch.nn.Module()), *dir(torch.optim.SGD([torch.zeros(1)]))}
    allowed = (ours - inherited) | NOT_TORCHS
    for node in ast.walk(tree):
        names, is_torchs = [], False
        if isinstance(node, ast.Attribute):
            names, is_torchs = [node.attr], ast.unparse(node).startswith("torch.")
            if node.attr == "__class__" and isinstance(node.ctx, ast.Store):
                yield node.attr
        elif isinstance(node, ast.FunctionDef):
            names = [node.name]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names = [node.value]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            words = re.findall(r"\w+", re.sub(r" as \w+", "", ast.unparse(node)))
            names, is_torchs = words if words[1] == "torch" else [], True
        for name in names:
            if re.fullmatch(r"_[A-Za-z]\w*", name) and (is_torchs or name not in allowed):
                yield name


def test_only_the_internals_use_private_names():
    trees = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
    outside = {path: tree for path, tree in trees.items() if INTERNALS not in path.parents}
    ours = {name for tree in outside.values() for name in names_defined(tree)}
    ours |= set(names_defined(trees[INTERNALS / "module.py"]))  # What subclasses fill in.
    found = {
        str(path.relative_to(PACKAGE)): names
        for path, tree in outside.items()
        if PACKAGE / "_torch" in path.parents and (names := sorted(violations(tree, ours)))
    }
    assert not found


@pytest.mark.parametrize(
    "code",
    [
        "torch._C.x",
        "torch.cpu._mine()",
        "from torch.utils.data import _DatasetKind",
        "import torch._dynamo",
        "tensor._is_zerotensor()",
        "getattr(state, '_metadata')",
        "self._modules = {}",
        "def _apply(self): ...",
        "sys._getframe(1)",
        "layer.__class__ = Other",
    ],
)
def test_the_rule_finds(code):
    tree = ast.parse(code)
    assert len(list(violations(tree, {"_mine", *names_defined(tree)}))) == 1


def test_each_internal_file_says_what_it_buys_and_names_tests_that_exist():
    tests = "".join(path.read_text() for path in (ROOT / "tests/python/pytorch").rglob("*.py"))
    for path in INTERNALS.glob("[a-z]*.py"):
        text = ast.get_docstring(ast.parse(path.read_text()))
        assert re.search(r"\nBuys: .*\nAssumes: .*\nTests?: `test_", text, re.DOTALL), path
        for name in re.findall(r"`(test_\w+)`", text):
            assert f"def {name}(" in tests, path


def test_transforms_are_noticed():
    seen = []

    def note(tensor):
        seen.append(is_plain_eager(tensor))
        return tensor + 1

    note(torch.ones(2))
    torch.vmap(note)(torch.ones(2))
    with FlopCounterMode(display=False):
        note(torch.ones(2))
    leaf = torch.ones(2, requires_grad=True)
    (result := leaf * 2).register_hook(note)
    torch.autograd.grad(result, leaf, torch.eye(2), is_grads_batched=True)
    assert seen == [True, False, False, False]


@pytest.mark.parametrize("combined", [False, True])
def test_each_optimizer_hook_runs_once(combined):
    optimizer = kr.optim.SGD(kr.nn.Embedding(1))
    optimizer = kr.optim.Combined(optimizer) if combined else optimizer
    kinds = [name for name in dir(torch.optim.Optimizer) if re.fullmatch("register_.*_hook", name)]
    calls = Counter()
    for kind in kinds:
        getattr(optimizer, kind)(lambda *_, kind=kind: calls.update([kind]))
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    assert len(kinds) >= 6
    assert calls == Counter(kinds)


def test_wrappers_add_nothing_to_a_key():
    class Layer(torch.nn.Linear):
        def get_extra_state(self):
            return 1

    inner = torch.nn.Sequential(checkpoint_wrapper(Layer(1, 1, bias=False)))
    model = torch.nn.DataParallel(torch.compile(inner, backend="eager"))
    keys = [without_wrappers(model, key) for key in model.state_dict()]
    assert keys == ["0.weight", f"0.{EXTRA_STATE}"]
    assert [without_wrappers(model, name) for name, _ in model.named_parameters()] == ["0.weight"]


def _timeout(rank, size):
    return timeout_of(dist.group.WORLD)


def test_a_groups_timeout_is_read():
    assert on_ranks(1, _timeout, timeout=37) == [timedelta(seconds=37)]
