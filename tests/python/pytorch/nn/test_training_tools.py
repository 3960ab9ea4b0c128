"""PyTorch's tools for training must act on a table as they do on a dense parameter."""

import math

import lightning
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from torch.optim import lr_scheduler
from torch.utils.checkpoint import checkpoint

import keyrow as kr
from helpers import contents
from twins import Model, assert_trains_like_torch, batches

KEY = torch.tensor([42])


def parameters_of(optimizer):
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def clip_by_keyrow(model, optimizer, limit):
    return kr.clip_grad_norm_(model, limit)


def clip_by_torch(model, optimizer, limit):
    return torch.nn.utils.clip_grad_norm_(parameters_of(optimizer), limit)


def clip_by_foreach(model, optimizer, limit):
    return torch.nn.utils.clip_grad_norm_(parameters_of(optimizer), limit, foreach=True)


CLIPS = [clip_by_keyrow, clip_by_torch, clip_by_foreach]


@pytest.mark.parametrize("clip", CLIPS)
def test_a_keys_gradients_are_summed_before_the_norm(clip):
    model = torch.nn.Sequential(kr.nn.Embedding(1, init=kr.Constant(0)))
    model.dense = torch.nn.Parameter(torch.zeros(()))
    optimizer = kr.optim.Combined(kr.optim.SGD(model, lr=1), torch.optim.SGD([model.dense], lr=1))
    for gradient in (3, 4):
        (model(KEY) * gradient).backward()
    assert clip(model, optimizer, 100).item() == 7
    (model.dense * 24).backward()
    assert clip(model, optimizer, 5).item() == 25
    model(KEY).backward(torch.ones(1, 1))  # What comes after the clipping is not scaled.
    optimizer.step()
    assert model[0].table.get(42).item() == pytest.approx(-7 / 5 - 1)
    assert model.dense.item() == pytest.approx(-24 / 5)


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("scaled", [False, True])
def test_accumulation_with_clipping_and_loss_scaling(clip, scaled):
    def train(model):
        optimizer, norms = model.sgd(), []
        scaler = torch.amp.GradScaler("cpu", 1024, enabled=scaled)
        for pair in batches().split(2):
            for rows in pair:
                scaler.scale(model(rows)).backward()
            scaler.unscale_(optimizer)
            norms.append((clip if model.sparse else clip_by_torch)(model, optimizer, 0.7))
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        assert max(norms) > 0.7
        return norms

    assert_trains_like_torch(train)


@pytest.mark.parametrize("unscale_first", [False, True])
@pytest.mark.parametrize("where", ["table", "dense"])
def test_an_inf_skips_the_whole_step(where, unscale_first):
    model = torch.nn.Sequential(kr.nn.Embedding(1, init=kr.Constant(1), ttl_steps=1))
    dense = torch.ones(1, requires_grad=True)
    optimizer = kr.optim.Combined(kr.optim.AdamW(model), torch.optim.SGD([dense], lr=1))
    scaler = torch.amp.GradScaler("cpu", 1024)

    def step(for_table, for_dense):
        scaler.scale((model(KEY) * for_table + dense * for_dense).sum()).backward()
        if unscale_first:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        dense.grad = None  # The table's gradient is consumed by the step, skipped or not.
        return model[0].table.get(42).item(), dense.item(), scaler.get_scale()

    assert step(0.5, 0.25) == (pytest.approx(0.9899600002), 0.75, 1024)
    for scale in (512, 256):
        bad = (math.inf, 1) if where == "table" else (1, math.inf)
        assert step(*bad) == (pytest.approx(0.9899600002), 0.75, scale)
    assert step(-0.25, 0.25) == (pytest.approx(0.9872570315), 0.5, 256)


def test_a_waiting_keys_gradient_is_dropped_before_any_check():
    module = kr.nn.EmbeddingBag(1, min_count=2)
    module.table.set([1], torch.full((1, 1), 6.0))
    optimizer, scaler = kr.optim.SGD(module, lr=1), torch.amp.GradScaler("cpu", 8)
    output = module(torch.tensor([[1, 2], [3, 4]]))
    assert output.tolist() == [[3], [0]]
    scaler.scale((output * torch.tensor([[1], [math.inf]])).sum()).backward()
    assert kr.clip_grad_norm_(module, math.inf) == 4
    scaler.step(optimizer)
    assert contents(module.table) == ([1], [[5.5]])


@pytest.mark.parametrize(
    "change",
    [
        lambda p: torch.nn.utils.clip_grad_value_([p], 100),
        lambda p: torch.nn.utils.clip_grad_value_([p], 100, foreach=True),
        lambda p: torch.nn.utils.clip_grad_norm_([p], 1, norm_type=math.inf),
        lambda p: p.grad.data.add_(1),
        lambda p: p.grad.detach()[0].fill_(0),
        lambda p: p.grad.__setitem__(0, 1),
        lambda p: torch.mul(p.grad, 2, out=p.grad),
        lambda p: setattr(p, "grad", torch.ones(1)),
    ],
)
def test_any_change_but_scaling_is_refused(change):
    module = kr.nn.Embedding(1, init=kr.Constant(0))
    optimizer = kr.optim.SGD(module, lr=1)
    [anchor] = parameters_of(optimizer)
    assert anchor.grad is None
    (module(KEY) * 8).backward()
    with pytest.raises(RuntimeError, match="can only be scaled"):
        change(anchor)
    anchor.grad /= 2
    anchor.grad.data.mul_(-0.5)
    optimizer.step()
    assert module.table.get(42).item() == 2


def test_zeroing_an_infinite_gradient_leaves_the_row_alone():
    module = kr.nn.Embedding(1, init=kr.Constant(1))
    optimizer = kr.optim.SGD(module)
    (module(KEY) * math.inf).backward()
    parameters_of(optimizer)[0].grad.zero_()
    optimizer.step()
    assert module.table.get(42).item() == 1


def test_gather_under_checkpointing_in_a_compiled_step():
    weight = torch.zeros(2, 1, requires_grad=True)

    @torch.compile(backend="aot_eager")
    def step():
        checkpoint(lambda: kr.gather(weight, KEY % 41).sin(), use_reentrant=False).sum().backward()

    step()
    assert weight.grad.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    "schedule",
    [
        lambda o: lr_scheduler.CosineAnnealingLR(o, 6),
        lambda o: lr_scheduler.LambdaLR(o, lambda step: step / 3),
        lambda o: lr_scheduler.OneCycleLR(o, 0.5, total_steps=7, cycle_momentum=False),
        lambda o: lr_scheduler.SequentialLR(
            o, [lr_scheduler.LinearLR(o), lr_scheduler.ExponentialLR(o, 0.5)], [2]
        ),
    ],
)
@pytest.mark.filterwarnings("error")
def test_schedulers(schedule):
    def train(model):
        optimizer = model.sgd()
        scheduler = schedule(optimizer)
        for rows in batches():
            model(rows).backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()

    assert_trains_like_torch(train)


def with_autocast(model):
    return torch.autocast("cpu")(model.forward)


def checkpointed(reentrant):
    def wrap(model):
        # The reentrant kind needs an input that requires a gradient.
        unused = torch.zeros((), requires_grad=True)
        return lambda rows: checkpoint(lambda u: model(rows) + u, unused, use_reentrant=reentrant)

    return wrap


@pytest.mark.parametrize(
    "wrap",
    [with_autocast, checkpointed(False), checkpointed(True), torch.compile],
    ids=["autocast", "checkpoint", "reentrant checkpoint", "compile"],
)
def test_wrapped_models(wrap):
    def train(model):
        # Torch's twin stays eager: it is what the compiled model must match.
        forward = model if wrap is torch.compile and not model.sparse else wrap(model)
        optimizer = model.sgd()
        for rows in batches():
            forward(rows).backward()
            optimizer.step()
            optimizer.zero_grad()

    assert_trains_like_torch(train)


def test_a_whole_compiled_step_over_every_module():
    def train(wrap):
        torch.manual_seed(0)
        configs = [kr.TableConfig("a", 2)]
        modules = [
            kr.nn.Embedding(2),
            kr.nn.EmbeddingBagCollection(configs),
            kr.nn.EmbeddingCollection(configs),
        ]
        model, matrix = torch.nn.ModuleList(modules), torch.ones(9, 2, requires_grad=True)
        optimizer = kr.optim.Combined(kr.optim.Adam(model), torch.optim.SGD([matrix], lr=1))

        @wrap
        def step(ids):
            batch = kr.KeyedJaggedTensor(["a"], ids, lengths=torch.ones_like(ids))
            parts = model[0](ids), model[1](batch)["a"], model[2](batch)["a"].values()
            (sum(parts) * kr.gather(matrix, ids)).sin().sum().backward()
            kr.clip_grad_norm_(model, 1)
            optimizer.step()
            optimizer.zero_grad()

        for size in (3, 3, 7):
            step(torch.randint(9, (size,)))
        return model.state_dict(), matrix

    torch.testing.assert_close(train(torch.compile(backend="aot_eager")), train(lambda f: f))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_lookup_that_is_run_twice_counts_once(reentrant):
    module = kr.nn.Embedding(1, min_count=2)
    optimizer = kr.optim.SGD(module)
    for rows_after in (0, 1):
        factor = torch.ones((), requires_grad=True)
        checkpoint(lambda f: module(KEY) * f, factor, use_reentrant=reentrant).sum().backward()
        optimizer.step()
        assert len(module.table) == rows_after


class Lit(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, rows):
        return self.model(rows)

    def configure_optimizers(self):
        optimizer = self.model.sgd()
        return [optimizer], [lr_scheduler.ExponentialLR(optimizer, 0.5)]


def fit(model, folder, epochs, resume=None, **settings):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        gradient_clip_val=0.3,
        accumulate_grad_batches=2,
        default_root_dir=folder,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        **settings,
    )
    trainer.fit(
        Lit(model), torch.utils.data.DataLoader(batches(), batch_size=None), ckpt_path=resume
    )
    return trainer


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_lightning_with_norm_clipping(tmp_path, precision):
    assert_trains_like_torch(lambda model: fit(model, tmp_path, 2, precision=precision).global_step)


@pytest.mark.filterwarnings("ignore")
def test_lightning_with_a_loss_scaler(tmp_path):
    """Lightning must unscale before it clips, as it does for an optimizer that is not fused."""

    def train(model):
        plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 64))
        return fit(model, tmp_path, 1, plugins=plugin).global_step

    assert_trains_like_torch(train)


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes(tmp_path):
    whole, resumed = Model(sparse=True), Model(sparse=True)
    fit(whole, tmp_path, 2)
    fit(Model(sparse=True), tmp_path, 1).save_checkpoint(tmp_path / "half.ckpt")
    fit(resumed, tmp_path, 2, resume=tmp_path / "half.ckpt")
    assert torch.equal(resumed.weights(), whole.weights())
