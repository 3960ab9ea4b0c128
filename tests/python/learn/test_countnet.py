"""The native model against the same model in float64 PyTorch, with autograd and torch.optim."""

import collections
import itertools
import math

import numpy as np
import pytest
import torch

from keyrow._base import _core

pytestmark = pytest.mark.cpu_engine

IDS, KEYS, DIM, HIDDEN, BUCKETS, BATCH = ["a", "b", "tags"], 5, 3, [19, 5], 4, 70
FIELDS = len(IDS) + 1 + 3  # The id columns, the number's buckets, and the pairs.


def draw_rows(rng, count, regression):
    """Each as (number, cells, label, weight)."""
    rows = []
    for _ in range(count):
        cells = [tuple(rng.integers(KEYS, size=size)) for size in (1, 1, rng.integers(4))]
        number = np.float32(rng.normal())
        signal = number + cells[0][0] * cells[1][0] / 4 + rng.normal() - 1
        label = np.float32(100 + 7 * signal if regression else signal > 0)
        rows.append((float(number), cells, float(label), float(rng.integers(4))))
    return rows


def examples_of(rows):
    numbers, cells, labels, weights = zip(*rows, strict=True)
    by_column = [row[column] for column in range(len(IDS)) for row in cells]
    return _core.Examples(
        np.float32(numbers).reshape(-1, 1),
        np.int64([key for cell in by_column for key in cell]),
        np.int32([len(cell) for cell in by_column]),
        np.float32(labels),
        np.float32(weights),
    )


class Reference:
    def __init__(self, recipe, regression, sample, state, vectors):
        self.recipe, self.regression, self.seen, self.steps = recipe, regression, list(sample), 0
        self.unit = np.mean([row[3] for row in sample if row[3] > 0])
        numbers = np.array([row[0] for row in sample])
        self.mean, self.deviation, self.edges = numbers.mean(), numbers.std(), state["scales"][2:]
        self.weights = torch.tensor(state["weights"], dtype=torch.float64, requires_grad=True)
        self.averages = self.weights.detach().clone()
        self.vectors = torch.tensor(vectors, dtype=torch.float64, requires_grad=True)
        self.accumulators = torch.full((len(IDS), KEYS, 1), BATCH**-2, dtype=torch.float64)
        # By field and key: the count, the sum of labels, the key's weight and its curvature.
        self.counts = collections.defaultdict(lambda: np.zeros(4))
        is_adam = recipe.dense_optimizer == _core.DenseOptimizer.ADAM
        self.optimizer = (torch.optim.Adam if is_adam else torch.optim.SGD)(
            [self.weights], lr=recipe.dense_lr
        )

    def prior(self):
        labels, weights = np.array([row[2:] for row in self.seen]).T
        if not self.regression:
            return (weights @ labels / self.unit + 0.5) / (weights.sum() / self.unit + 1), 1
        mean = np.average(labels, weights=weights)
        return mean, np.average((labels - mean) ** 2, weights=weights) ** 0.5

    def keys_of(self, row):
        number, cells, *_ = row
        pairs = [[(a, tuple(sorted(b)))] for a, b in itertools.combinations(cells, 2)]
        fields = [*cells, [np.searchsorted(self.edges, number)], *pairs]
        return [[(field, key) for key in keys] for field, keys in enumerate(fields)]

    def outputs(self, rows, weights):
        mean, scale = self.prior()
        link = (lambda y: y / scale) if self.regression else (lambda p: math.log(p / (1 - p)))

        def features(key):
            count, total, weight, _ = self.counts[key]
            rates = [link((total + k * mean) / (count + k)) - link(mean) for k in (2, 20)]
            return [math.log1p(count) / 4, *rates, weight]

        counted = np.zeros((len(rows), FIELDS, 4))
        shares = np.zeros((len(rows), len(IDS), KEYS))
        for r, row in enumerate(rows):
            for keys in self.keys_of(row):
                for field, key in keys:
                    counted[r, field] += np.array(features((field, key))) / len(keys)
                    if field < len(IDS):
                        count = self.counts[field, key][0]
                        shares[r, field, key] += count / (count + 50) / len(keys)
        counted = torch.tensor(counted)
        vectors = torch.einsum("rck,ckd->rcd", torch.tensor(shares), self.vectors)
        numbers = torch.tensor([[(row[0] - self.mean) / self.deviation] for row in rows])
        values = torch.cat([counted.flatten(1), numbers, vectors.flatten(1)], 1)
        for layer, width in enumerate([*HIDDEN, 1]):
            size = (values.shape[1] + 1) * width
            matrix, weights = weights[:size].view(-1, width), weights[size:]
            values = (values.relu() if layer else values) @ matrix[:-1] + matrix[-1]
        products = (vectors @ vectors.mT).triu(1).sum((1, 2))
        return values[:, 0] + counted[:, :, 3].sum(1) + products + link(mean), scale

    def predict(self, rows):
        outputs, scale = self.outputs(rows, self.averages)
        return (outputs * scale if self.regression else outputs.sigmoid()).detach().numpy()

    def step(self, rows, factor):
        labels, weights = torch.tensor([row[2:] for row in rows], dtype=torch.float64).T
        outputs, scale = self.outputs(rows, self.weights)
        outputs.retain_grad()
        if self.regression:
            losses, curvatures = (outputs - labels / scale) ** 2 / 2, torch.ones(len(rows))
        else:
            losses = torch.binary_cross_entropy_with_logits(outputs, labels, reduction=0)
            curvatures = outputs.sigmoid().detach() * (-outputs).sigmoid().detach()
        self.weights.grad = self.vectors.grad = None
        (losses @ weights / self.unit / BATCH).backward()

        self.steps += 1
        self.optimizer.param_groups[0]["lr"] = self.recipe.dense_lr * factor
        self.optimizer.step()
        with torch.no_grad():
            self.averages.lerp_(self.weights, max(1 - self.recipe.averaging, 10 / (9 + self.steps)))
            change = self.vectors.grad
            if self.recipe.optimizer == _core.VectorOptimizer.ROWWISE_ADAGRAD:
                self.accumulators += change.square().mean(2, keepdim=True)
                change = change / self.accumulators.sqrt()
            self.vectors -= self.recipe.lr * factor * change
        self.count(rows, (outputs.grad * BATCH).tolist(), curvatures.tolist())
        return (losses @ weights).item() * (2 * scale**2 if self.regression else 1)

    def count(self, rows, gradients, curvatures):
        sums = collections.defaultdict(lambda: np.zeros(5))
        for row, gradient, curvature in zip(rows, gradients, curvatures, strict=True):
            count = row[3] / self.unit
            for keys in self.keys_of(row):
                for key in keys:
                    shared = gradient / len(keys), count * curvature / len(keys)
                    sums[key] += (count, count * row[2], *shared, 1)
        for key, (count, total, gradient, curvature, times) in sums.items():
            damped = curvature * (1 + FIELDS * (times - 1) / times)
            change = -gradient / (2.5 * FIELDS + self.counts[key][3] + damped)
            self.counts[key] += (count, total, change, curvature)
        self.seen += rows


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("sgd", [True, False])
def test_steps_match_pytorch(regression, sgd):
    """Under SGD a step is the gradient times the rate, so that case checks the gradients."""
    rng = np.random.default_rng(1)
    recipe = _core.Recipe()
    recipe.batch_size, recipe.dim, recipe.hidden, recipe.buckets = BATCH, DIM, HIDDEN, BUCKETS
    recipe.pairs, recipe.vector_dropout, recipe.averaging = True, 0, 0.2
    if sgd:
        recipe.optimizer, recipe.lr = _core.VectorOptimizer.SGD, 2
        recipe.dense_optimizer, recipe.dense_lr = _core.DenseOptimizer.SGD, 0.1
    options = _core.CountNetOptions(_core.ColumnNames(["x"], IDS), recipe)
    options.objective = _core.Objective.REGRESSION if regression else _core.Objective.BINARY
    options.schedule = _core.RateSchedule(2, 3, 4, 2)
    model = _core.CountNet(options)
    sample = draw_rows(rng, 100, regression)
    model.prepare(examples_of(sample))

    # A new model's last layer is zero, and would let no gradient through.
    state = model.state()
    state["weights"] = state["averages"] = np.float32(rng.normal(0, 0.3, state["weights"].shape))
    model.set_state(state)
    tables = [table for module, _, table, *_ in model.tables() if module == "vectors"]
    vectors = np.float32(rng.normal(0, 0.5, (len(IDS), KEYS, DIM)))
    for table, rows in zip(tables, vectors, strict=True):
        table.set(np.arange(KEYS), rows)
    reference = Reference(recipe, regression, sample, state, vectors)

    for size, factor in zip([BATCH] * 4 + [9], [1 / 2, 1, 1, 9 / 16, 1 / 4], strict=True):
        rows = draw_rows(rng, size, regression)
        loss = model.train(examples_of(rows))
        assert loss.sum == pytest.approx(reference.step(rows, factor), rel=2e-5)
        assert (loss.rows, loss.weight) == (size, sum(row[3] for row in rows))
        for table, found in zip(tables, vectors, strict=True):
            table.get(np.arange(KEYS), found)
        np.testing.assert_allclose(vectors, reference.vectors.detach(), atol=2e-6)
        np.testing.assert_allclose(model.state()["weights"], reference.weights.detach(), atol=2e-6)

    rows = draw_rows(rng, 40, regression)
    scores = np.empty(len(rows), np.float32)
    assert model.predict(examples_of(rows), scores) == [0, 0, 0]
    np.testing.assert_allclose(scores, reference.predict(rows), rtol=2e-5)


@pytest.mark.parametrize("rows", [4_000, 300_000])
def test_probabilities_are_calibrated(rows):
    """With the chosen recipe, both in memory and in one pass, against the true probabilities."""
    rng = np.random.default_rng(2)
    effects = rng.normal(size=(2, 30))
    keys = rng.integers(30, size=(2, rows))
    truth = 1 / (1 + np.exp(2 - effects[0, keys[0]] - effects[1, keys[1]]))
    labels = np.float32(rng.random(rows) < truth)
    examples = _core.Examples(np.empty((rows, 0), np.float32), keys.ravel(), None, labels)
    columns = _core.ColumnNames([], ["a", "b"])
    recipe = _core.choose_recipe(columns, rows, 0, _core.RecipeOverrides())
    assert recipe.in_memory == (rows == 4_000)
    assert ("in memory" in str(recipe)) == recipe.in_memory
    model = _core.CountNet(_core.CountNetOptions(columns, recipe))
    if recipe.in_memory:
        model.hold(examples)
        while not model.finished():
            model.train_held()
    else:
        model.prepare(examples)
        model.train(examples)
    scores = np.empty(rows, np.float32)
    model.predict(examples, scores)
    for fifth in np.array_split(scores.argsort(), 5):
        assert scores[fifth].mean() == pytest.approx(truth[fifth].mean(), abs=3 / rows**0.5)
