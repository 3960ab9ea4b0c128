import re
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
import torch
import xxhash
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

import keyrow as kr
from helpers import contents, run_python

EDGE_KEYS = [-(2**63), -4, -3, -2, -1, 0, 5, 5 + 2**52, 2**63 - 1]


def make(dim=2, **options):
    return kr.Table(kr.TableConfig("t", dim, **options))


def test_edge_keys_train_their_own_rows():
    module = kr.nn.Embedding(1, init=kr.Constant(0))
    optimizer = kr.optim.SGD(module, lr=1)
    module(torch.tensor(EDGE_KEYS)).backward(-torch.arange(1.0, 10)[:, None])
    optimizer.step()
    assert contents(module.table) == (EDGE_KEYS, [[i] for i in range(1, 10)])


def test_a_new_key_reads_the_same_every_time():
    module = kr.nn.Embedding(5)
    first = module(torch.tensor([7, 8, 7]))
    assert torch.equal(first[0], first[2])
    assert not torch.equal(first[0], first[1])
    assert torch.equal(module(torch.tensor([7]))[0], first[0])


def test_get_set_contains_erase():
    table = make()
    table.set([3, 1, 3], torch.tensor([[1.0, 1], [2, 2], [3, 4]], dtype=torch.float64))
    assert contents(table) == ([1, 3], [[2, 2], [3, 4]])
    assert table.get(torch.tensor([[3], [9]], dtype=torch.int32)).tolist() == [[[3, 4]], [[0, 0]]]
    assert table.get(3).tolist() == [3, 4]
    assert table.contains(np.array([9, 1])[::-1]).tolist() == [True, False]
    assert table.erase([3, 3, 9]) == 1
    assert len(table) == 1
    assert table.get([]).shape == (0, 2)
    assert make().keys().shape == (0,)


def test_stats(pytestconfig):
    module = kr.nn.Embedding(4, padding_idx=0)
    module(torch.arange(1001))
    module.eval()(torch.tensor([0, 1, -1, -1]))
    counts = module.table.stats()
    most = (
        8 << 20 if pytestconfig.getoption("engine") else 1000 * (16 + 64)
    )  # A GPU maps 2 MB pages.
    assert 1000 * (16 + 12) < counts.pop("bytes") < most
    assert counts.pop("skipped_updates") == 0
    assert counts == {"rows": 1000, "inserts": 1000, "evictions": 0, "misses": 2}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.get(torch.tensor([1.0])), TypeError, "int32 or int64, not float32"),
        (lambda t: t.erase([1.0]), TypeError, "must be an integer"),
        (lambda t: t.erase([1, 2**63]), ValueError, "does not fit"),
        (lambda t: t.erase("1"), TypeError, "must be a tensor"),
        (lambda t: t.set([2], torch.ones(1, 3)), ValueError, r"\[1, 3\], and must be \[1, 2\]"),
        (lambda t: t.set([2], torch.ones(1, 2).long()), TypeError, "floating-point"),
        (lambda t: t.set([2, 0], torch.ones(2, 2)), ValueError, "padding_idx"),
    ],
)
def test_bad_calls_change_nothing(call, error, message):
    table = make(padding_idx=0)
    table.set([1], torch.ones(1, 2))
    with pytest.raises(error, match=message):
        call(table)
    assert contents(table) == ([1], [[1, 1]])


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"dim": 0}, ValueError),
        ({"dim": 8193}, ValueError),
        ({"dim": 4.0}, TypeError),
        ({"name": ""}, ValueError),
        ({"name": "x" * 129}, ValueError),
        ({"features": "abc"}, TypeError),
        ({"features": []}, ValueError),
        ({"features": ["a", "a"]}, ValueError),
        ({"pooling": "max"}, ValueError),
        ({"dtype": torch.float64}, TypeError),
        ({"init": 0.1}, TypeError),
        ({"padding_idx": 2**63}, ValueError),
        ({"min_count": 0}, ValueError),
        ({"max_rows": 0}, ValueError),
        ({"max_rows": 1e6}, TypeError),
        ({"ttl_steps": 0}, ValueError),
        ({"eviction": "fifo"}, ValueError),
    ],
)
def test_bad_configs(arguments, error):
    with pytest.raises(error, match=r"\[table\]"):
        kr.TableConfig(**{"name": "t", "dim": 4} | arguments)


def test_names_are_any_text():
    name = "../\0ü." + "漢" * 122
    assert list(kr.nn.EmbeddingBagCollection([kr.TableConfig(name, 8192)]).tables) == [name]


@pytest.mark.parametrize(
    "make_init", [lambda: kr.Uniform(1, 0), lambda: kr.Normal(0, -1), lambda: kr.Constant(np.nan)]
)
def test_bad_initializers(make_init):
    with pytest.raises(ValueError, match="init's"):
        make_init()


@pytest.mark.parametrize(
    ("init", "distribution"),
    [
        (kr.Uniform(-1, 3), stats.uniform(-1, 4)),
        (kr.Normal(1, 2), stats.norm(1, 2)),
        (kr.TruncatedNormal(1, 2), stats.truncnorm(-2, 2, 1, 2)),
    ],
)
def test_first_values_are_independent_draws(init, distribution):
    rows = kr.nn.Embedding(20, init=init, seed=1)(torch.arange(20_000)).detach().numpy()
    assert stats.kstest(rows.ravel(), distribution.cdf).pvalue > 1e-3
    correlations = np.corrcoef(np.hstack([rows[:-1], rows[1:]]).T) - np.eye(40)
    assert np.abs(correlations).max() < 5 / np.sqrt(len(rows))


def test_the_default_seed_comes_from_torch():
    def first_row(seed):
        torch.manual_seed(seed)
        return kr.nn.Embedding(4)(torch.tensor([1])).tolist()

    assert first_row(1) == first_row(1) != first_row(2)


def key_by_the_rule(text):
    data = text.encode().strip()
    if (match := re.fullmatch(rb"(-?(?:0|[1-9][0-9]*))(\.0+)?", data)) and (
        -(2**63) <= int(match[1]) < 2**63
    ):
        return int(match[1])
    if re.fullmatch(rb"-?(0|[1-9][0-9]*)(\.[0-9]*[eE]\+?|[eE]\+)[0-9]{1,3}", data):
        number = Fraction(data.decode())
        if number.denominator == 1 and -(2**63) <= number < 2**63:
            return int(number)
    return int.from_bytes(
        xxhash.xxh64(b"" if data == b"\\N" else data).digest(), "big", signed=True
    )


@given(st.lists(st.text() | st.text("0123456789.-+e \t", max_size=22) | st.text(min_size=30)))
@example(["5", "5.0", "+5", "05", "5.", "5.01", "-0", "-", "12345e10", "00012345", " 7 ", ""])
@example([str(n) for n in (2**63 - 1, 2**63, -(2**63), -(2**63) - 1)])
@example(["1.2345601E7", "1.25e1", "1e+05", "1e5", "01.0e1", "-1.5e+1", "9.3e18", "1.e1", "\\N"])
@example(["x" * n for n in range(100)])
def test_hash_keys_follows_the_rule(texts):
    assert kr.hash_keys(texts).tolist() == [key_by_the_rule(text) for text in texts]


def test_hash_keys_inputs():
    expected = [0x42D3ACBA1377E487, key_by_the_rule("")]
    sliced = pa.array(["skipped", "user_42", None])[1:]
    chunked = pa.chunked_array([["user_42"], [None]], pa.string())
    for strings in (
        chunked,
        ["user_42", None],
        iter([b"user_42", ""]),
        np.array(["user_42", " "]),
        sliced,
    ):
        assert kr.hash_keys(strings).tolist() == expected
    assert kr.hash_keys([]).dtype == torch.int64
    for wrong in ("user_42", [1.5], [7]):
        with pytest.raises(TypeError, match="hash_keys"):
            kr.hash_keys(wrong)


@pytest.mark.cpu_engine
def test_exhausted_memory_is_an_error_that_loses_nothing():
    output = run_python("""
        import re, resource, torch, keyrow as kr
        module = kr.nn.EmbeddingBag(8192, mode="sum", init=kr.Constant(1))
        module(torch.arange(5000)[None])
        used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, resource.RLIM_INFINITY))
        try:
            module(torch.arange(100_000)[None])
        except MemoryError as error:
            print(str(error).split()[0], len(module.table))
        # So many ids would not fit either, but they are a single key.
        print(module(torch.full((1, 100_000), -1))[0, 0].item(), len(module.table))
        print(module.table.get(torch.arange(5000)).min().item())
    """)
    assert output.split() == ["[allocate]", "5000", "100000.0", "5001", "1.0"]


@pytest.mark.cpu_engine
@pytest.mark.slow
def test_instruction_sets_can_be_forced_and_agree():
    code = """
        import torch, keyrow as kr
        module = kr.nn.EmbeddingBag(37, init=kr.Normal(), seed=1, dtype=torch.float16)
        optimizer = kr.optim.AdamW(module)
        output = module(torch.arange(60).view(6, 10) % 17)
        output.backward(output.detach())
        optimizer.step()
        from keyrow._base import _core
        print(_core.instruction_set(), module.table.get(range(17)).tolist())
    """
    forced, rows = run_python(code, KEYROW_ISA="baseline").split(maxsplit=1)
    assert forced == "baseline"
    assert run_python(code, KEYROW_ISA="").split(maxsplit=1)[1] == rows
