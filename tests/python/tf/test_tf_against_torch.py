"""The same ids and gradients give the same tables in both front ends."""

import importlib.util
import json
import subprocess
import sys

import pytest

pytestmark = [
    pytest.mark.cpu_engine,
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch"),
]

# It runs in a process of its own, so that the order of its imports is known.
PROGRAM = """
import json
import numpy as np
import torch
import tensorflow as tf
import keyrow as kr
from keyrow._tensorflow.lookup import pooled_lookup
from keyrow._tensorflow.optimizer import SparseOptimizer
from keyrow._tensorflow.table import Table

RULES = {
    "sgd": (kr.optim.SGD, {"weight_decay": 0.1}),
    "adagrad": (kr.optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    "rowwise_adagrad": (kr.optim.RowwiseAdagrad, {"eps": 0.01, "maximize": True}),
    "adam": (kr.optim.Adam, {"amsgrad": True, "weight_decay": 0.1}),
    "adamw": (kr.optim.AdamW, {}),
    "ftrl": (kr.optim.FTRL, {"l1": 0.01, "l2": 0.1, "beta": 0.5}),
}
OPTIONS = {
    "plain": {},
    "admission": {"min_count": 3, "padding_idx": 1},
    "lru": {"max_rows": 15, "ttl_steps": 3},
    "lfu": {"max_rows": 15, "eviction": "lfu", "min_count": 2},
}
results = {}
for rule, (kind, values) in RULES.items():
    for case, options in OPTIONS.items():
        rng = np.random.default_rng(0)
        bag = kr.nn.EmbeddingBag(5, mode="mean", include_last_offset=True, seed=3, **options)
        table = Table(bag.table.config)
        theirs, ours = kind(bag, **values), SparseOptimizer(rule, **values)
        for step in range(8):
            ids, offsets = rng.zipf(1.3, 40), np.array([0, *sorted(rng.integers(41, size=9)), 40])
            upstream, lr = rng.normal(size=(10, 5)).astype(np.float32), 0.1 / (1 + step)
            bag(torch.tensor(ids), torch.tensor(offsets)).backward(torch.tensor(upstream))
            theirs.param_groups[0]["lr"] = lr
            theirs.step()
            with tf.GradientTape() as tape:
                pooled = pooled_lookup(table, ids, "insert", "mean", offsets)
            ours.step([(tape.gradient(pooled, table.anchor, tf.constant(upstream)), table)], lr=lr)
        keys = bag.table.keys()
        counts = [{**stats, "bytes": 0} for stats in (table.stats(), bag.table.stats())]
        results[f"{rule}/{case}"] = {
            "keys": [table.keys().tolist(), keys.tolist()],
            "counts": counts,
            "error": float(np.abs(table.get(keys.numpy()) - bag.table.get(keys).numpy()).max()),
        }
print(json.dumps(results))
"""


def test_every_rule_agrees_with_admission_and_eviction():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert len(results) == 24
    for name, result in results.items():
        assert result["keys"][0] == result["keys"][1] != [], name
        assert result["counts"][0] == result["counts"][1], name
        assert result["error"] < 1e-6, name
        assert result["counts"][0]["evictions"] > 0 or not name.endswith(("lru", "lfu"))
