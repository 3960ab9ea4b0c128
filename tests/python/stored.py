"""Stores what users store, for later releases to open: `python stored.py FOLDER`.

Run it with a release, and commit the folder under fixtures/. It uses documented names only, and all
its data is generated. test_stored.py rebuilds the same models, and compares with `expected.json`.
"""

import json
import random
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pyarrow as pa
import torch
from pyarrow import parquet

import keyrow as kr

MODELS = ("dlrm", "dcn", "deepfm")
SMALL = ("--dim", "4", "--bottom", "4", "--top", "8", "--cross-rank", "2", "--batch-size", "16")


class Mixed(torch.nn.Module):
    """Every kind of module, with dense parameters before, between and after the tables."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.linspace(0.5, 1.5, 4))
        self.single = kr.nn.Embedding(4, seed=1, dtype=torch.float16, padding_idx=0)
        self.norm = torch.nn.LayerNorm(4)
        self.bag = kr.nn.EmbeddingBag(4, mode="mean", seed=2, min_count=2, max_rows=9)
        self.frozen = kr.nn.Embedding.from_pretrained(torch.eye(4).repeat(3, 1))
        self.sequences = kr.nn.EmbeddingCollection([kr.TableConfig("a", 4, seed=3)])
        self.output = torch.nn.Linear(4, 1)

    def forward(self, batch):
        a, b = (batch.sparse_features[name].values() for name in "ab")
        rows = self.single(a) + self.frozen(b) + self.sequences(batch.sparse_features)["a"].values()
        return self.output(self.norm(rows * self.scale) + self.bag(torch.stack([a, b], 1)))[:, 0]


def build(kind):
    """A model, and its optimizers."""
    torch.manual_seed(0)
    if kind == "mixed":
        model = Mixed()
        return model, [kr.optim.Adagrad(model, lr=0.1), torch.optim.Adam(model.parameters(), 0.01)]
    tables = [kr.TableConfig("a", 4), kr.TableConfig("b", 4, pooling="mean", eviction="lfu")]
    model = kr.models.DeepFM(tables, 2, bottom=(4,), top=(8,))
    dense = torch.optim.AdamW(model.parameters(), 0.01)
    return model, [kr.optim.Combined(kr.optim.AdamW(model), dense)]


def batch_of(number):
    draw = random.Random(number)
    ids = torch.tensor([draw.randrange(12) for _ in range(16)])
    features = kr.KeyedJaggedTensor(["a", "b"], ids, lengths=torch.ones(16, dtype=torch.int32))
    dense = torch.tensor([[draw.random(), draw.random()] for _ in range(8)])
    return kr.Batch(features, (ids[:8] % 2).float(), dense)


def train(model, optimizers, numbers):
    for batch in map(batch_of, numbers):
        torch.nn.functional.binary_cross_entropy_with_logits(model(batch), batch.labels).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def scores(model):
    with torch.no_grad():
        values = model.eval()(batch_of(99)).tolist()
    model.train()
    return values


def store_models(folder):
    expected = {}
    for kind in ("deepfm", "mixed"):
        model, optimizers = build(kind)
        saved = optimizers[0]
        train(model, optimizers, range(3))
        kr.save(folder / f"{kind}-checkpoint", model, saved, extra={"step": 3})
        train(model, optimizers, range(3, 5))
        kr.save(folder / f"{kind}-checkpoint", model, saved, extra={"step": 5}, incremental=True)
        states = [optimizer.state_dict() for optimizer in optimizers]
        torch.save([model.state_dict(), states], folder / f"{kind}-state.pt")
        torch.save([model, optimizers], folder / f"{kind}-pickle.pt")
        expected[kind] = {"saved": scores(model)}
        train(model, optimizers, range(5, 8))
        expected[kind]["trained on"] = scores(model)
    return expected


def write_logs(folder):
    """With the cells whose reading a release might change."""
    draw = random.Random(0)
    users = ["NA", "None", "nan", "NULL", "", "\\N", "ann", "7", "7.0", "1.2345601E7", "12345601"]
    users += ["Zoë", "4.00000E+11", "-", "?"]
    columns = {
        "click": [draw.choice([0, 1]) for _ in range(200)],
        "price": [draw.choice(["9.5", "NA", "", "3", "null", "1e3"]) for _ in range(200)],
        "cost": [draw.choice(["$9.50", "-", "2", "3.5"]) for _ in range(200)],
        "user": [draw.choice(users) for _ in range(200)],
        "login": [f"auth0|{draw.randrange(5)}" for _ in range(200)],
        "tags": [draw.choice(["a|b", "NA|c", "", "7|7", "None"]) for _ in range(200)],
        "history": [f"{draw.randrange(3)}^{draw.randrange(3)}" for _ in range(200)],
    }
    rows = [list(map(str, row)) for row in zip(*columns.values(), strict=True)]
    text = "".join(",".join(row) + "\n" for row in [list(columns), *rows])
    (folder / "log.csv").write_bytes(text.encode())
    (folder / "latin.csv").write_bytes(text.encode("cp1252"))
    # A column of single ids, of which later files have several in a cell.
    (folder / "later.csv").write_bytes(text.replace(",ann,", ",ann|7,").encode())
    bare = [[row[0], row[3], "1,5" if row[1] else "2", "2024-01-02"] for row in rows]
    (folder / "bare.csv").write_bytes("".join(";".join(row) + "\n" for row in bare).encode())
    typed = {
        "click": [label == 1 for label in columns["click"]],
        "price": pa.array([draw.choice([0.1, None, 7.25]) for _ in rows], pa.float32()),
        "user": columns["user"],
        "item": [draw.choice([1.0, 2.5, None, 2.0**60]) for _ in rows],
        "flag": [draw.choice([True, False, None]) for _ in rows],
        "vector": [[draw.choice([0.5, 1.0]), draw.choice([0.25, 2.0])] for _ in rows],
        "tags": [draw.choice([["a|b"], ["a", "NA"], [], None]) for _ in rows],
    }
    parquet.write_table(pa.table(typed), folder / "log.parquet")


# A run's name: its log, its flags, and the other logs that it scores.
RUNS = {
    **{model: ("log.csv", ["--model", model], ["later.csv", "latin.csv"]) for model in MODELS},
    "latin": ("latin.csv", ["--sparse", "login"], []),
    "bare": ("bare.csv", ["--label", "column1"], []),
    "parquet": ("log.parquet", ["--sparse", "item,flag"], []),
}


def store_runs(folder):
    def keyrow(*arguments):
        command = [sys.executable, "-m", "keyrow", *arguments]
        return subprocess.check_output(command, cwd=folder, text=True)

    write_logs(folder)
    expected = {}
    for name, (log, flags, others) in RUNS.items():
        keyrow("train", log, *SMALL, *flags, "--out", f"run-{name}")
        lines = {own: keyrow("predict", f"run-{name}", own, "-o", "-") for own in (log, *others)}
        longer = keyrow("train", log, *SMALL, *flags, "--epochs", "2", "--json")
        expected[name] = {
            "scores": {
                own: [round(float(line), 7) for line in text.split()[1:]]
                for own, text in lines.items()
            },
            "two epochs": json.loads(longer),
        }
        for extra in ("report.png", ".lock"):
            (folder / f"run-{name}" / extra).unlink(missing_ok=True)
    return expected


def store_positions(folder):
    """The state dicts of loaders, and the labels of the batch that comes next."""
    log = kr.data.ClickLog(folder / "log.csv", 16, shuffle_buffer=50, seed=1)
    loader, _ = kr.data.make_loaders(folder / "log.csv", 16, shuffle=True, seed=1)
    expected = {}
    for name, source in (("log", log), ("loader", loader)):
        batches = iter(source)
        list(islice(batches, 4))
        expected[name] = {"state": source.state_dict(), "next": next(batches).labels.tolist()}
    return expected


def main(folder):
    folder.mkdir(parents=True)
    expected = {"models": store_models(folder), "runs": store_runs(folder)}
    expected["positions"] = store_positions(folder)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    import stored  # So that pickles name this module, and not __main__.

    stored.main(Path(sys.argv[1]).absolute())
