"""kr.Classifier, kr.Regressor and kr.open_run, against the command and against scikit-learn."""

import copy
import gc
import io
import json
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import keyrow as kr
from helpers import ROOT
from keyrow._learn.countnet.learner import CountNetLearner

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pytest.importorskip("sklearn")

from sklearn import base, exceptions, metrics, model_selection, pipeline, preprocessing  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

pytestmark = pytest.mark.cpu_engine

RELEASE = ROOT / "tests/python/fixtures/release-370e650"
SMALL_DLRM = {"model": "dlrm", "dim": 4, "bottom": [4], "top": [8]}


def rows_of(count, seed=0):
    """The features, a binary label and a number. Each user has an effect of its own."""
    draw = np.random.default_rng(seed)
    users, items = draw.integers(30, size=count), draw.integers(8, size=count)
    price = draw.gamma(2, 3, count).round(2)
    frame = pd.DataFrame(
        {
            "user": [f"u{user}" for user in users],
            "price": np.where(draw.random(count) < 0.05, np.nan, price),
            "item_id": items,
            "tags": [
                f"t{item % 3}|t{user % 5 + 3}" for user, item in zip(users, items, strict=True)
            ],
        }
    )
    effect = np.random.default_rng(99).normal(0, 1.5, 30)[users] + (items % 2) - price / 8
    return (
        frame,
        (draw.logistic(size=count) < effect).astype(int),
        effect + draw.normal(0, 0.3, count),
    )


X, Y, AMOUNT = rows_of(600)
LATER, LATER_Y, LATER_AMOUNT = rows_of(400, 1)


@pytest.fixture(scope="module")
def fitted():
    """Tests that change it take a copy."""
    return kr.Classifier().fit(X, Y)


@pytest.fixture
def command(keyrow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "matplotlib", None)  # A picture takes a second.

    def run(*arguments):
        status, output, errors = keyrow(*arguments)
        assert status == 0, errors
        return output

    return run


def predicted(command, run, path):
    return pd.read_csv(io.StringIO(command("predict", run, path, "-o", "-"))).iloc[:, 0].to_numpy()


def scores_of(model, data):
    return model.predict_proba(data)[:, 1] if base.is_classifier(model) else model.predict(data)


def flags_of(options):
    for name, value in options.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        yield from (f"--{name.replace('_', '-')}", text)


def assert_same_as_printed(scores, printed):
    np.testing.assert_allclose(scores, printed, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("binary", {}),
        ("regression", {}),
        ("binary", {"seed": 3, "epochs": 2, "dim": 6, "optimizer": "adam", "warmup_steps": 9}),
        ("binary", {"max_rows": 20, "sparse": ["price"], "ignore": ["tags"], "missing": ["u1"]}),
        ("binary", SMALL_DLRM),
    ],
)
def test_fit_and_partial_fit_give_the_scores_of_the_command(task, options, command):
    kind, first, later = (
        (kr.Classifier, Y, LATER_Y) if task == "binary" else (kr.Regressor, AMOUNT, LATER_AMOUNT)
    )
    weights = np.random.default_rng(0).integers(4, size=len(X))
    X.assign(label=first, w=weights).to_csv("first.csv", index=False)
    LATER.assign(label=later).to_csv("later.csv", index=False)
    flags = "--task", task, "--weight", "w", *flags_of(options)
    command("train", "first.csv", "--no-test", "--out", "0", *flags)
    model = kind(**options).fit(X, first, weights)
    np.testing.assert_array_equal(scores_of(model, LATER), scores_of(kr.open_run("0"), LATER))
    assert_same_as_printed(scores_of(model, LATER), predicted(command, "0", "later.csv"))

    models = model, pickle.loads(pickle.dumps(model)), kr.open_run("0")
    for day in (1, 2):  # The second pass over these rows must take them out of the counts first.
        command("train", "later.csv", "--no-test", "--init-from", day - 1, "--out", day)
        expected = scores_of(kr.open_run(str(day)), X)
        assert not np.array_equal(scores_of(model, X), expected)
        for each in models:
            np.testing.assert_array_equal(scores_of(each.partial_fit(LATER, later), X), expected)


def test_partial_fit_takes_new_rates_as_the_command_does(fitted, command):
    fitted.save("first")
    LATER.assign(label=LATER_Y).to_csv("later.csv", index=False)
    rates = {"lr": 2.0, "dense_lr": 0.01, "batch_size": 50}
    command(
        "train", "later.csv", "--no-test", "--init-from", "first", "--out", "next", *flags_of(rates)
    )
    model = copy.deepcopy(fitted).set_params(**rates).partial_fit("later.csv")
    np.testing.assert_array_equal(model.predict_proba(X), kr.open_run("next").predict_proba(X))


def test_partial_fit_neither_saves_nor_loads_the_model(fitted, monkeypatch):
    model = copy.deepcopy(fitted)
    for name in ("save", "load", "__init__"):
        monkeypatch.setattr(CountNetLearner, name, None)
    model.partial_fit(LATER.assign(other="extra"), LATER_Y)
    assert model.columns_ == fitted.columns_


def test_every_kind_of_data_gives_the_same_scores(fitted, tmp_path):
    log = X.assign(bought=Y)
    log.to_parquet(tmp_path / "log.parquet")
    for data, y in [
        (pl.from_pandas(X), pl.Series(Y)),
        (pa.Table.from_pandas(X), pa.array(Y)),
        (X.astype({"user": "category"}).set_index(X.index[::-1]), list(Y)),
        (X.to_dict("list"), Y[:, None]),
        (log, "bought"),
        (tmp_path / "log.parquet", "bought"),
    ]:
        model = kr.Classifier().fit(data, y)
        np.testing.assert_array_equal(model.predict_proba(data), fitted.predict_proba(X))
        assert model.score(data, y) == fitted.score(X, Y)
        assert sorted(model.feature_names_in_) == sorted(X)


def test_the_methods_agree_with_each_other_and_with_scikit_learn(fitted, capsys):
    chances, weights = fitted.predict_proba(LATER), np.arange(len(LATER))
    assert (chances.shape, chances.dtype) == ((len(LATER), 2), np.float64)
    np.testing.assert_allclose(chances.sum(1), 1)
    np.testing.assert_allclose(
        np.log(chances[:, 1] / chances[:, 0]), fitted.decision_function(LATER)
    )
    np.testing.assert_array_equal(fitted.predict(LATER), chances.argmax(1))
    assert metrics.roc_auc_score(LATER_Y, chances[:, 1]) > 0.75
    assert fitted.score(LATER, LATER_Y, weights) == pytest.approx(
        metrics.accuracy_score(LATER_Y, fitted.predict(LATER), sample_weight=weights)
    )
    model = kr.Regressor().fit(X, AMOUNT)
    expected = metrics.r2_score(LATER_AMOUNT, model.predict(LATER), sample_weight=weights)
    assert model.score(LATER, LATER_AMOUNT, weights) == pytest.approx(expected)
    assert expected > 0.8
    assert capsys.readouterr() == ("", "")
    kr.Classifier(verbose=True, epochs=1).fit(X, Y)
    assert "Ids: user, item_id" in capsys.readouterr().err


def test_columns_are_matched_by_name_and_an_array_by_position(fitted):
    expected = fitted.predict_proba(LATER)
    for data in (LATER[LATER.columns[::-1]].assign(label="x", more=1), LATER.to_numpy()):
        np.testing.assert_array_equal(fitted.predict_proba(data), expected)
    assert (fitted.n_features_in_, list(fitted.feature_names_in_)) == (4, list(X))
    assert (fitted.columns_.dense, fitted.columns_.bags) == (("price",), ("tags",))
    with pytest.raises(ValueError, match="has no column 'price'"):
        fitted.predict(LATER.drop(columns="price"))
    with pytest.raises(ValueError, match="X has 3 features, but Classifier is expecting 4"):
        fitted.predict(LATER.to_numpy()[:, :3])

    model = kr.Classifier(sparse=[0], dense=[-2], epochs=1).fit(X.to_numpy(), Y)
    assert model.columns_.dense == ("x1", "x2")
    assert not hasattr(model, "feature_names_in_")
    numbered = base.clone(model).fit(X.set_axis(range(4), axis=1), Y)
    np.testing.assert_array_equal(numbered.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(X.to_numpy()))


def test_a_categorical_column_of_numbers_holds_ids():
    frame = X.astype({"price": "category"})
    assert "price" in kr.Classifier(epochs=1).fit(frame, Y).columns_.sparse
    assert kr.Classifier(epochs=1, dense="price").fit(frame, Y).columns_.dense == ("price",)


@pytest.mark.parametrize(
    "classes",
    [[False, True], [-1, 1], [1, 2], [0.5, 7.0], ["<=50K", ">50K"], ["A", "a"], ["NA", "x"]],
)
def test_any_two_labels_are_the_classes_and_survive_a_save(classes, fitted, tmp_path):
    y = np.array(classes)[Y]
    model = kr.Classifier().fit(X, pd.Categorical(y) if classes[0] == "A" else y)
    model.save(tmp_path)
    for each in (model, kr.open_run(tmp_path)):
        assert repr(each.classes_.tolist()) == repr(classes)
        assert each.predict(X).tolist() == np.array(classes)[fitted.predict(X)].tolist()


def test_the_classes_are_sorted_whichever_is_positive(command):
    log = X.assign(risk=np.where(Y, "bad", "good"))
    log.to_csv("log.csv", index=False)
    command("train", "log.csv", "--label", "risk", "--positive", "bad", "--no-test", "--out", "run")
    for model in (kr.open_run("run"), kr.Classifier(positive="bad").fit(log, "risk")):
        assert model.classes_.tolist() == ["bad", "good"]
        assert_same_as_printed(model.predict_proba(X)[:, 0], predicted(command, "run", "log.csv"))
        assert model.score(log, "risk") == (model.predict(X) == log.risk).mean() > 0.7


def test_a_threshold_makes_the_classes(fitted):
    stars = np.where(Y, 4, 1) + X.item_id % 2
    model = kr.Classifier(threshold=4).fit(X, stars)
    np.testing.assert_array_equal(model.predict_proba(X), fitted.predict_proba(X))
    assert model.score(X, stars) == fitted.score(X, Y)


@pytest.mark.parametrize("labels", [np.array([0, 1]), np.array(["no", "yes!"])])
def test_a_stream_may_start_with_one_class(labels):
    model, classes = kr.Classifier(), labels if labels.dtype.kind == "U" else None
    model.partial_fit(X[Y == 0][:40], labels[Y[Y == 0][:40]], classes=classes)
    for seed in range(2, 8):
        frame, y, _ = rows_of(500, seed)
        model.partial_fit(frame, labels[y])
    model.partial_fit(X[:1], labels[Y[:1]], classes=labels)
    assert model.classes_.tolist() == labels.tolist()
    assert metrics.roc_auc_score(LATER_Y, scores_of(model, LATER)) > 0.75


def test_weights_count_as_repeated_rows_and_zeros_as_none(fitted):
    np.testing.assert_array_equal(
        kr.Classifier().fit(X, Y, np.ones(len(X))).predict_proba(X), fitted.predict_proba(X)
    )
    frame, y, _ = rows_of(3000, 2)
    weights = 1 + 3 * y
    repeated = np.random.default_rng(0).permutation(np.repeat(np.arange(len(y)), weights))
    plain, weighted, copied = (
        scores_of(kr.Classifier(epochs=3).fit(*data), LATER)
        for data in [(frame, y), (frame, y, weights), (frame.iloc[repeated], y[repeated])]
    )
    assert np.abs(weighted - copied).mean() < 0.05 < 0.15 < np.abs(weighted - plain).mean()

    is_kept = np.arange(len(y)) % 2 == 0
    masked = kr.Classifier(epochs=3).fit(frame, np.where(is_kept, y, 1 - y), is_kept)
    dropped = kr.Classifier(epochs=3).fit(frame[is_kept], y[is_kept])
    assert np.abs(scores_of(masked, LATER) - scores_of(dropped, LATER)).mean() < 0.05


def test_a_column_that_gives_the_label_away_is_a_warning():
    frame, y, _ = rows_of(1200)
    with pytest.warns(UserWarning, match=r"\(paid\) gives the label away.*ignore=") as caught:
        model = kr.Classifier(epochs=1).fit(frame.assign(paid=y * 2.5), y)
    assert caught[0].filename == __file__
    assert "paid" in model.columns_.dense


def changed(values, row, value):
    values = np.array(values, object)
    values[row] = value
    return values


BAD_DATA = [
    (
        (X, Y, changed(np.ones(600), 599, -1)),
        "sample_weight, row 600: -1 is not a finite number, 0",
    ),
    ((X, Y, np.where(Y, np.inf, 1)), r"sample_weight, row \d+: inf is not a finite"),
    ((X, Y, np.where(Y, np.nan, 1)), r"sample_weight, row \d+: nan is not a finite"),
    ((X, Y, np.zeros(600)), "every weight is zero"),
    ((X, Y, np.ones(5)), "sample_weight: has 5 rows, and X has 600"),
    ((X, Y[1:]), "y: has 599 rows, and X has 600"),
    ((X, changed(Y, 7, None)), "y, row 8: the label is missing"),
    ((X, changed(Y, 7, 2)), "Only binary classification is supported|row 8: 2 is neither 0 nor 1"),
    ((X, changed(Y, 7, "x")), "all numbers, all booleans or all text"),
    ((X, "clicked"), "y: X has no column 'clicked'"),
    ((X, None), "requires y"),
    ((X[:0], Y[:0]), "X: has no rows"),
    ((X.assign(price=X.price.where(X.index < 599, np.inf)), Y), r"row 600, column 2 \(price\)"),
]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_bad_data_is_refused_and_changes_nothing(method, fitted):
    model = copy.deepcopy(fitted)
    mismatched = [
        ((X.drop(columns="user"), Y), "has no column 'user'"),
        ((X, Y, "item_id"), "sample_weight: the column 'item_id' is a feature"),
    ]
    for arguments, message in BAD_DATA + mismatched * (method == "partial_fit"):
        with pytest.raises(ValueError, match=message) as caught:
            getattr(model, method)(*arguments)
        assert "--" not in str(caught.value)
    np.testing.assert_array_equal(
        model.partial_fit(LATER, LATER_Y).predict_proba(X),
        copy.deepcopy(fitted).partial_fit(LATER, LATER_Y).predict_proba(X),
    )


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (kr.Regressor(), changed(AMOUNT, 2, "high"), "y, row 3: 'high' is not a finite number"),
        (kr.Regressor(), changed(AMOUNT, 2, np.nan), "y, row 3: nan is not a finite number"),
        (kr.Regressor(), changed(AMOUNT, 2, 1e30), "scale the values down"),
        (kr.Classifier(), AMOUNT, "600 continuous values.*kr.Regressor"),
        (kr.Classifier(), np.ones(600), "only one class"),
        (kr.Classifier(threshold=5), Y, "only one class in 600 samples"),
        (kr.Regressor(), np.ones(600), "only one value"),
        (kr.Classifier(positive=3), Y, "positive: 3 is neither 0 nor 1"),
        (kr.Classifier(epochs=0), Y, "^epochs: 0 must be at least 1"),
        (kr.Classifier(epochs=2.5), Y, "epochs must be an integer"),
        (kr.Classifier(lr=-1), Y, "^lr: -1.0 must be finite and not negative"),
        (kr.Classifier(decay_start=5), Y, "^decay_start: there is no decay without decay_steps="),
        (kr.Classifier(optimizer="lion"), Y, "^optimizer: 'lion' must be one of 'adamw'"),
        (kr.Classifier(model="countnet", top=[8]), Y, "^top= needs one of the PyTorch models"),
        (kr.Classifier(sparse=["shop"]), Y, "has no column 'shop'"),
        (kr.Classifier(sparse=[4]), Y, "^sparse: 4 is neither the name nor the position"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_argument_is_named(model, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, y)
    assert not hasattr(model, "columns_")


def test_divergence_keeps_the_model_in_fit_and_loses_it_in_partial_fit(fitted):
    model = copy.deepcopy(fitted).set_params(lr=1e38)
    with pytest.raises(ValueError, match=r"training diverged.*Lower lr="):
        model.fit(X, Y)
    np.testing.assert_array_equal(model.predict_proba(X), fitted.predict_proba(X))
    with pytest.raises(ValueError, match=r"training diverged.*is lost"):
        model.partial_fit(LATER, LATER_Y)
    assert not hasattr(model, "classes_")


def test_an_interrupted_partial_fit_leaves_a_model_that_works(fitted, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = copy.deepcopy(fitted)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(CountNetLearner, "step", interrupt)
        model.partial_fit(LATER, LATER_Y)
    np.testing.assert_array_equal(
        model.partial_fit(LATER, LATER_Y).predict_proba(X),
        copy.deepcopy(fitted).partial_fit(LATER, LATER_Y).predict_proba(X),
    )


def test_use_before_fit_is_an_error(fitted, monkeypatch):
    model = kr.Regressor()
    for use in (check_is_fitted, lambda model: model.predict(X), lambda model: model.save("x")):
        with pytest.raises(exceptions.NotFittedError):
            use(model)
    check_is_fitted(fitted)
    monkeypatch.delitem(sys.modules, "sklearn.exceptions")
    with pytest.raises(ValueError, match="this Regressor is not fitted yet") as caught:
        model.score(X, Y)
    assert isinstance(caught.value, AttributeError)


def test_a_fitted_model_lets_go_of_its_frame():
    gc.collect()
    before = pa.total_allocated_bytes()
    model = kr.Classifier(epochs=1).fit(X.assign(user=X.user + "x" * 1000), Y)
    gc.collect()
    assert pa.total_allocated_bytes() - before < 100_000
    assert model.n_features_in_ == 4


def test_parameters_are_kept_as_given():
    roles = ["user"]
    model = kr.Classifier(sparse=roles, seed=1)
    assert model.get_params()["sparse"] is roles
    assert repr(model.set_params(lr=0.1)) == "Classifier(sparse=['user'], lr=0.1, seed=1)"
    for other in (base.clone(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.get_params() == model.get_params()
    with pytest.raises(ValueError, match="Classifier has no parameter 'rate'"):
        model.set_params(seed=2, rate=1)
    assert model.seed == 1


def test_a_pickle_names_only_the_public_class_and_has_a_version(fitted):
    steps = pickletools.genops(pickle.dumps(fitted, 3))
    assert [name for step, name, _ in steps if step.name == "GLOBAL"] == ["keyrow Classifier"]
    with pytest.raises(ValueError, match="newer Keyrow"):
        kr.Classifier().__setstate__(fitted.__getstate__() | {"version": 2})


def test_the_commands_take_a_saved_model(command, tmp_path):
    log = LATER.assign(income=np.where(LATER_Y, ">50K", "<=50K"))
    log.to_csv("log.csv", index=False)
    model = kr.Classifier().fit(X, pd.Series(np.where(Y, ">50K", "<=50K"), name="income"))
    model.save("run")
    assert_same_as_printed(scores_of(model, log), predicted(command, "run", "log.csv"))
    auc = json.loads(command("eval", "run", "log.csv", "--json"))["auc"]
    assert auc == pytest.approx(metrics.roc_auc_score(LATER_Y, scores_of(model, log)))
    assert "All checksums match" in command("inspect", "run")
    command("train", "log.csv", "--init-from", "run", "--out", "next")
    assert (tmp_path / "next/tested").exists()

    model.partial_fit(log, "income").save("next")
    assert not (tmp_path / "next/tested").exists()
    np.testing.assert_array_equal(kr.open_run("next").predict_proba(X), model.predict_proba(X))


def test_save_replaces_nothing_but_a_run(fitted, tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/settings.json").write_text("mine")
    kr.arrays.save(tmp_path / "tables", {"a": kr.arrays.Table(kr.TableConfig("a", 2))})

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("[!.]*") if path.is_file()}

    before = contents()
    for name, message in [
        ("file", "^path: .* is a file"),
        ("folder", "would be replaced"),
        ("tables", "is not from `keyrow train`"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.save(tmp_path / name)
    assert contents() == before
    with pytest.raises(ValueError, match="there is no run here"):
        kr.open_run(tmp_path / "folder")


@pytest.mark.parametrize(
    ("run", "log"),
    [
        ("dlrm", "later.csv"),
        ("dcn", "later.csv"),
        ("deepfm", "later.csv"),
        ("parquet", "log.parquet"),
    ],
)
def test_a_run_of_the_release_opens(run, log, command):
    path, model = RELEASE / log, kr.open_run(RELEASE / f"run-{run}")
    frame = pl.read_parquet(path) if run == "parquet" else pd.read_csv(path, dtype=str)
    expected = predicted(command, RELEASE / f"run-{run}", path)
    for data in (frame, path):
        assert_same_as_printed(scores_of(model, data), expected)
    model.partial_fit(frame, model.columns_.label).save("mine")
    command("train", path, "--no-test", "--init-from", RELEASE / f"run-{run}", "--out", "theirs")
    assert_same_as_printed(predicted(command, "mine", path), predicted(command, "theirs", path))


def check_the_tools(frame, y, floor, jobs=None):
    model = kr.Classifier(epochs=2)
    aucs = model_selection.cross_val_score(
        base.clone(model), frame, y, scoring="roc_auc", cv=2, n_jobs=jobs, error_score="raise"
    )
    assert aucs.min() > floor
    steps = pipeline.make_pipeline(preprocessing.FunctionTransformer(), model)
    search = model_selection.GridSearchCV(
        steps, {"classifier__batch_size": [32, 10**6]}, scoring="neg_log_loss", cv=2
    ).fit(frame, y)
    assert search.best_params_ == {"classifier__batch_size": 32}
    assert set(search.predict(frame)) == set(y)

    quarter, stream = len(y) // 4, kr.Classifier()
    for first in range(0, 3 * quarter, quarter):
        stream.partial_fit(frame[first : first + quarter], y[first : first + quarter])
    rest = slice(3 * quarter, None)
    assert metrics.roc_auc_score(y[rest], scores_of(stream, frame[rest])) > floor


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_the_tools_of_scikit_learn(library):
    frame, y, amount = rows_of(1600)
    frame = frame if library is pd else pl.from_pandas(frame)
    check_the_tools(frame, library.Series(y), 0.75)
    assert model_selection.cross_val_score(kr.Regressor(epochs=5), frame, amount, cv=2).min() > 0.8


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_the_tools_of_scikit_learn_on_adult(library, real_data):
    log = library.read_csv(real_data / "adult/adult.csv.gz")[:4000]
    frame = log[[name for name in log.columns if name != "income"]]
    check_the_tools(frame, log["income"], 0.86)


@pytest.mark.slow
def test_the_tools_of_scikit_learn_in_two_processes():
    check_the_tools(*rows_of(1600)[:2], 0.75, jobs=2)


def test_no_framework_is_imported_and_nothing_is_printed(tmp_path):
    script = f"""
import pickle, sys
import keyrow as kr
X, y = [[f"u{{i % 7}}", i % 5 / 2] for i in range(100)], [i % 2 for i in range(100)]
for kind in (kr.Classifier, kr.Regressor):
    kind().fit(X, y).partial_fit(X, y).save({str(tmp_path)!r})
    pickle.loads(pickle.dumps(kr.open_run({str(tmp_path)!r}))).score(X, y)
print(sorted({{"torch", "sklearn"}} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[]\n", "")
