"""A model with all four modules, its batches, and its contents over all ranks."""

import random

import torch
from torch.testing import assert_close

import keyrow as kr
from keyrow._torch.nn.module import tables_in
from ranks import gathered

FEATURES = ["user", "item", "history", "words", "unused"]
KEYS = [0, -1, 2**63 - 1, -(2**63), 7, *(k << 32 for k in range(1, 30)), *range(100, 130)]


class Model(torch.nn.Module):
    def __init__(self, learns_weights=False, **options):
        super().__init__()
        options |= {"init": kr.Normal(0, 0.3), "padding_idx": 7}
        self.bags = kr.nn.EmbeddingBagCollection(
            [
                kr.TableConfig("user", 3, **options),
                kr.TableConfig("item", 16, features=["item", "history"], pooling="mean", **options),
                kr.TableConfig("again", 5, features=["history"], **options),
            ]
        )
        self.sequences = kr.nn.EmbeddingCollection(
            [
                kr.TableConfig("word", 4, features=["words", "unused"], **options),
                kr.TableConfig("past", 17, features=["history"], **options),
            ],
            need_indices=True,
        )
        self.grid = kr.nn.Embedding(2, **options)
        self.weighted = kr.nn.EmbeddingBag(6, "mean", **options)
        self.gain = torch.nn.Parameter(torch.ones(()), learns_weights)
        self.top = torch.nn.Linear(40 + 4 + 17 + 6 + 6, 1)

    def forward(self, batch):
        features, grid, weights = batch
        sequences = self.sequences(features)
        parts = [
            self.bags(features).values(),
            _sums(sequences["words"]),
            _sums(sequences["history"]),
            self.grid(grid).flatten(1),
            self.weighted(grid, per_sample_weights=weights * self.gain),
        ]
        return self.top(torch.cat(parts, 1).tanh()).squeeze(1)


def _sums(sequence):
    bags = torch.repeat_interleave(sequence.lengths().long())
    rows = sequence.values() * (1 + sequence.weights()[:, None] % 2)
    return rows.new_zeros(len(sequence.lengths()), rows.shape[1]).index_add(0, bags, rows)


def model_of(seed=0, **options):
    torch.manual_seed(seed)
    return Model(**options)


def optimizer_of(model, name="AdamW", **settings):
    sparse = getattr(kr.optim, name)(model, **{"lr": 0.02} | settings)
    return kr.optim.Combined(sparse, torch.optim.SGD(model.parameters(), 0.02))


def samples_of(step):
    """Some steps have fewer than there are ranks."""
    draw = random.Random(step)

    def bag(count):
        return draw.choices(KEYS, [1 / (1 + i % 17) for i in range(len(KEYS))], k=count)

    return [
        {name: bag(draw.randrange(4) if name != "user" else 1) for name in FEATURES}
        | {"grid": bag(3), "weights": [draw.random() for _ in range(3)]}
        for _ in range([13, 1, 8, 2][step % 4])
    ]


def own_part(samples, rank, size):
    return samples[-(-len(samples) * rank // size) : -(-len(samples) * (rank + 1) // size)]


def batch_of(samples, names=FEATURES):
    bags = [sample[name] for name in names for sample in samples]
    features = kr.KeyedJaggedTensor(
        names,
        torch.tensor([key for bag in bags for key in bag], dtype=torch.int64),
        lengths=torch.tensor(list(map(len, bags)), dtype=torch.int32),
        stride=len(samples),
    )
    grid = torch.tensor([sample["grid"] for sample in samples], dtype=torch.int64).view(-1, 3)
    return features, grid, torch.tensor([sample["weights"] for sample in samples]).view(-1, 3)


def loss_of(model, batch, total, ranks=1):
    return (model(batch) - 1).square().sum() * ranks / total


def train(model, optimizer, steps, rank=0, size=1):
    for step in steps:
        samples = samples_of(step)
        loss_of(model, batch_of(own_part(samples, rank, size)), len(samples), size).backward()
        optimizer.step()
        optimizer.zero_grad()


def contents(model, optimizer):
    """For each table, each key's row, optimizer state and usage; the waiting keys; and the
    steps."""
    tables = []
    for number, table in enumerate(tables_in(model)):
        own, state = table._state(), optimizer.state_dict()["state"][number]
        slots = [v for name, v in state.items() if name not in ("table", "step", "keys", "shard")]
        # A tensor's row would be pickled with the whole tensor.
        values = torch.cat([own["rows"], *slots], 1).numpy()
        rows = dict(zip(own["keys"].tolist(), values, strict=True))
        counts = {
            (name, key): rest for name in ("usage", "waiting") for key, *rest in own[name].tolist()
        }
        tables.append((rows, counts, int(state["step"])))
    return tables


def assert_same(sharded, whole, tolerance=1e-5):
    """Each is a model and its optimizer."""
    parts = gathered(contents(*sharded))
    for number, (rows, counts, steps) in enumerate(contents(*whole)):
        own = [part[number] for part in parts]
        assert sorted(key for part in own for key in part[0]) == sorted(rows) != []
        assert_close(
            {k: v for part in own for k, v in part[0].items()}, rows, atol=tolerance, rtol=tolerance
        )
        assert {k: v for part in own for k, v in part[1].items()} == counts
        assert {part[2] for part in own if part[0]} == {steps}
    assert_close(
        list(sharded[0].parameters()), list(whole[0].parameters()), atol=tolerance, rtol=tolerance
    )
