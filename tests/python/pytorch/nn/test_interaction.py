"""`kr.nn.dot_interaction` against products taken one by one, in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd.functional import jacobian
from torch.fx.experimental.proxy_tensor import make_fx

import keyrow as kr
from keyrow.nn import dot_interaction


def one_by_one(dense, sparse):
    vectors = [dense, *(sparse.flatten(1).split(dense.shape[1], 1) if sparse.shape[1] else [])]
    products = [
        (vectors[i] * vectors[j]).sum(1, keepdim=True)
        for i in range(len(vectors))
        for j in range(i)
    ]
    return torch.cat([dense, *products], 1)


def with_gradients(function, dense, sparse, upstream):
    inputs = [tensor.detach().requires_grad_() for tensor in (dense, sparse)]
    result = function(*inputs)
    upstream = upstream.to(result.dtype)
    return result, *torch.autograd.grad(result, inputs, upstream, materialize_grads=True)


def drawn(samples, features, dim, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = (
        (samples, dim),
        (samples, features, dim),
        (samples, dim + features * (features + 1) // 2),
    )
    return [torch.randn(shape, generator=generator) for shape in shapes]


def test_the_products_follow_the_dense_vector_row_by_row():
    sparse = torch.tensor([[[3.0, 4], [5, 6], [7, 8]]])
    result = dot_interaction(torch.tensor([[1.0, 2]]), sparse)
    assert result.tolist() == [[1, 2, 11, 17, 39, 23, 53, 83]]


@given(
    st.integers(0, 70), st.integers(0, 36), st.integers(1, 70), st.booleans(), st.integers(0, 99)
)
def test_it_matches_torch_forward_and_backward(samples, features, dim, flat, seed):
    dense, sparse, upstream = drawn(samples, features, dim, seed)
    sparse = sparse.flatten(1) if flat else sparse
    found = with_gradients(dot_interaction, dense, sparse, upstream)
    exact = with_gradients(one_by_one, dense.double(), sparse.double(), upstream)
    sizes = with_gradients(one_by_one, dense.abs(), sparse.abs(), upstream.abs())
    for ours, theirs, size in zip(found, exact, sizes, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, torch.float32)
        assert ((ours - theirs).abs() <= (max(dim, features) + 2) * 2**-24 * size).all()


def test_views_and_broadcast_gradients_give_the_same_bits():
    dense, sparse, upstream = drawn(300, 5, 8)
    upstream = upstream[:1].expand_as(upstream)
    expected = with_gradients(dot_interaction, dense, sparse, upstream.contiguous())
    joined = torch.cat([dense[:, :1], dense, sparse.flatten(1)], 1)
    for views in (
        (joined[:, 1:9], joined[:, 9:].unflatten(1, (5, 8))),
        (dense.T.contiguous().T, sparse.permute(2, 0, 1).contiguous().permute(1, 2, 0)),
    ):
        assert all(map(torch.equal, with_gradients(dot_interaction, *views, upstream), expected))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_types_are_summed_in_float32(dtype):
    dense, sparse, upstream = (tensor.to(dtype) for tensor in drawn(9, 7, 64))
    wide = with_gradients(dot_interaction, dense.float(), sparse.float(), upstream)
    for ours, theirs in zip(
        with_gradients(dot_interaction, dense, sparse, upstream), wide, strict=True
    ):
        assert torch.equal(ours, theirs.to(dtype))
    with torch.autocast("cpu", dtype):
        assert torch.equal(dot_interaction(dense, sparse.float()), wide[0])


def test_higher_derivatives_and_transforms_work():
    dense, sparse, upstream = drawn(3, 4, 5)
    doubles = dense.double().requires_grad_(), sparse.double().requires_grad_()
    assert torch.autograd.gradcheck(dot_interaction, doubles, check_forward_ad=True)

    def penalty_gradient(function):
        inputs = dense.clone().requires_grad_(), sparse.clone().requires_grad_()
        first = torch.autograd.grad(function(*inputs).square(), inputs, upstream, create_graph=True)
        return torch.autograd.grad(sum(part.square().sum() for part in first), inputs)

    torch.testing.assert_close(
        penalty_gradient(dot_interaction), penalty_gradient(one_by_one), rtol=1e-4, atol=1e-2
    )
    expected = one_by_one(dense, sparse)
    torch.testing.assert_close(torch.vmap(dot_interaction)(dense[None], sparse[None])[0], expected)
    compiled = torch.compile(dot_interaction, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(dense, sparse), expected)
    assert dot_interaction(dense.to("meta"), sparse.to("meta")).shape == expected.shape


@pytest.mark.parametrize("features", [0, 1, 4])
@pytest.mark.parametrize("flat", [False, True])
def test_batched_and_differentiable_gradients_match(features, flat):
    dense, sparse, upstream = drawn(3, features, 5)
    inputs = dense, sparse.flatten(1) if flat else sparse
    if features:
        torch.testing.assert_close(
            jacobian(dot_interaction, inputs, vectorize=True), jacobian(one_by_one, inputs)
        )
    expected = with_gradients(one_by_one, *inputs, upstream)[1:]
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    with torch.autograd.graph.save_on_cpu(), torch.autocast("cpu", torch.bfloat16):
        found = torch.autograd.grad(dot_interaction(*leaves), leaves, upstream, create_graph=True)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("mode", ["real", "fake"])
def test_a_trace_holds_the_operations_and_not_the_result(mode):
    dense, sparse, _ = drawn(3, 4, 5)
    traced = make_fx(dot_interaction, tracing_mode=mode)(dense, sparse)
    torch.testing.assert_close(traced(2 * dense, -sparse), one_by_one(2 * dense, -sparse))


def test_its_gradient_trains_tables():
    tables = kr.nn.EmbeddingBagCollection([kr.TableConfig("t", 4, features=["a", "b"])])
    optimizer = kr.optim.SGD(tables, lr=1)
    batch = kr.KeyedJaggedTensor(
        ["a", "b"], torch.arange(4), lengths=torch.ones(4, dtype=torch.int32)
    )
    dense, _, upstream = drawn(2, 2, 4)
    sparse = tables(batch).values()
    dot_interaction(dense, sparse).backward(upstream)
    optimizer.step()
    expected = sparse - with_gradients(one_by_one, dense, sparse, upstream)[2]
    torch.testing.assert_close(tables(batch).values(), expected)


@pytest.mark.parametrize(
    ("dense", "sparse", "error", "message"),
    [
        ([[1.0]], torch.ones(1, 1), TypeError, "dense must be a tensor"),
        (torch.ones(2, 4), torch.ones(2, 4).long(), TypeError, "sparse must be floating-point"),
        (torch.ones(4), torch.ones(2, 4), ValueError, r"dense is \[4\]"),
        (torch.ones(2, 0), torch.ones(2, 0), ValueError, "D > 0"),
        (torch.ones(2, 4), torch.ones(3, 4), ValueError, r"must be \[2, F, 4\]"),
        (torch.ones(2, 4), torch.ones(2, 6), ValueError, r"sparse is \[2, 6\]"),
        (torch.ones(2, 4), torch.ones(2, 4, 2), ValueError, r"sparse is \[2, 4, 2\]"),
        (torch.ones(2, 4), torch.ones(2, 4, device="meta"), ValueError, "sparse on meta"),
    ],
)
def test_bad_arguments_are_named(dense, sparse, error, message):
    with pytest.raises(error, match=message):
        dot_interaction(dense, sparse)
