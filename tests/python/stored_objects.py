"""Pickles every kind of public object, for later releases: `python stored_objects.py FOLDER`.

Run it with a release, into that release's folder under fixtures/. It uses documented names only.
test_pickles.py makes the same objects, and compares.
"""

import pickle
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist

import keyrow as kr

IDS = torch.tensor([5, -7, 5, 2**62])
OPTIMIZERS = ("SGD", "Adagrad", "RowwiseAdagrad", "Adam", "AdamW", "AdamWOptimizer", "FTRL")
FUNCTIONS = {
    "": "clip_grad_norm_ gather hash_keys load save synchronize",
    "nn": "dot_interaction keep_on_cpu",
    "data": "create_dataset_factory make_loaders prefetch",
    "distributed": "device_mapping shard",
}


def batch():
    ids = kr.KeyedJaggedTensor(["a", "b"], IDS, lengths=torch.tensor([1, 1, 2, 0]))
    return kr.Batch(ids, torch.tensor([0.0, 1.0]), torch.tensor([[0.5], [2.0]]))


def configs():
    return [kr.TableConfig(name, 2, seed=1, init=kr.Normal(0, 0.5)) for name in "ab"]


def output_of(module):
    if isinstance(module, kr.nn.Embedding | kr.nn.EmbeddingBag):
        return module(IDS.view(2, 2))
    if isinstance(module, kr.nn.EmbeddingBagCollection):
        return module(batch().sparse_features).values()
    if isinstance(module, kr.nn.EmbeddingCollection):
        return module(batch().sparse_features)["a"].values()
    return module(batch())


def train(module, optimizer, scheduler=None):
    (output_of(module) - 1).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    if scheduler is not None:
        scheduler.step()


def trainers():
    """Modules with their optimizers, and for the models a scheduler, after a step."""
    made = {}
    for name in OPTIMIZERS:
        module = kr.nn.Embedding(2, seed=1)
        made[name] = module, getattr(kr.optim, name)(module, 0.1)
    for module in (
        kr.nn.EmbeddingBag(2, seed=1),
        kr.nn.EmbeddingBagCollection(configs()),
        kr.nn.EmbeddingCollection(configs()),
    ):
        made[type(module).__name__] = module, kr.optim.SGD(module, 0.1)
    for kind in (kr.models.DLRM, kr.models.DCN, kr.models.DeepFM):
        options = {"cross_rank": 1} if kind is kr.models.DCN else {}
        model = kind(configs(), 1, bottom=(), top=(), **options)
        dense = [p for p in model.parameters() if p.numel()]
        for parameter in dense:
            torch.nn.init.constant_(parameter, 0.25)
        optimizer = kr.optim.Combined(kr.optim.Adam(model), torch.optim.SGD(dense, 0.01))
        made[kind.__name__] = model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    for parts in made.values():
        train(*parts)
    return made


def values():
    """Objects that are equal to their copies."""
    modules = {path: getattr(kr, path) if path else kr for path in FUNCTIONS}
    return {
        "configs": configs(),
        "initializers": [kr.Uniform(1, 2), kr.TruncatedNormal(1, 2), kr.Constant(3)],
        "result": kr.LoadResult({"step": 1}, ["missing"], ["unexpected"]),
        "functions": [
            getattr(modules[path], name)
            for path, names in FUNCTIONS.items()
            for name in names.split()
        ],
    }


def data():
    features = {"y": {"dtype": "bool"}, "a": {"dtype": "int32", "cardinality": 9}}
    chunks = [{"type": "split_binary", "features": [n], "files": [f"{n}.bin"]} for n in features]
    channels = {"numerical": [], "categorical": ["a"], "label": ["y"]}
    tokenizer = SimpleNamespace(pad_token_id=0, padding_side="right")
    return {
        "batch": batch(),
        "jagged": batch().sparse_features["b"],
        "keyed": kr.KeyedTensor(["a"], [2], torch.ones(1, 2)),
        "columns": kr.data.Columns("y", ("x",), ("a",)),
        "spec": kr.data.FeatureSpec(features, {"train": chunks}, channels, None, "/data"),
        "random": kr.data.RandomRecDataset(2, 2, ["a"], [9], seed=1),
        "collator": kr.data.PairwiseDataCollatorWithPadding(tokenizer),
    }


def optimizer_parts():
    """What an optimizer hands out, between a backward pass and the step."""
    module = kr.nn.Embedding(1, seed=1)
    optimizer = kr.optim.Combined(kr.optim.SGD(module))
    (module(IDS[:1]) * 3).sum().backward()
    [anchor] = optimizer.param_groups[0]["params"]
    return module, anchor, anchor.grad


def sharded():
    """In a job of one rank, which has sharded nothing before."""
    module = kr.distributed.shard(kr.nn.EmbeddingBagCollection(configs()), "tables")
    train(module, optimizer := kr.optim.Adam(module, 0.1))
    return module, optimizer


def main(folder):
    objects = {"trainers": trainers(), "values": values(), "data": data()}
    objects |= {"parts": optimizer_parts(), "state": objects["trainers"]["DLRM"][1].state}
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))
    with tempfile.TemporaryDirectory() as store:
        dist.init_process_group("gloo", f"file://{store}/store", world_size=1, rank=0)
        (folder / "sharded.pickle").write_bytes(pickle.dumps(sharded()))
        dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
