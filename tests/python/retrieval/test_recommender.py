"""`kr.Recommender`."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import keyrow as kr
from helpers import checksums, run_python
from keyrow._learn.graphrank.learner import GraphRankLearner
from retrieval.interaction_logs import (
    by_user,
    frame_of,
    planted,
    read_rows,
    recall_and_ndcg,
    rows_of,
    split,
    taste_of,
    write_rows,
)

pytestmark = pytest.mark.cpu_engine

TRAIN, TEST = split(planted())
SEEN = by_user(TRAIN)
USERS = list(SEEN)


@pytest.fixture(scope="module")
def model():
    return kr.Recommender().fit(frame_of(TRAIN))


def test_a_frame_gives_the_model_of_a_file(model, keyrow, tmp_path):
    log = write_rows(tmp_path / "a.csv", TRAIN)
    assert keyrow("train", log, "--task", "retrieval", "--no-test", "--out", tmp_path / "a")[0] == 0
    columns = frame_of(TRAIN[::-1], ("who", "what"))
    frames = [pd.DataFrame(columns).astype("category"), pl.DataFrame(columns), pa.table(columns)]
    for frame in frames:
        other = kr.Recommender().fit(frame, user="who", item="what")
        assert other.recommend(frame["who"][:9]) == model.recommend(frame["who"][:9])
    model.save(tmp_path / "b")
    assert checksums(tmp_path / "a") == checksums(tmp_path / "b")
    assert keyrow("recommend", tmp_path / "b", "-o", tmp_path / "out.csv")[0] == 0
    expected = model.recommend(USERS)
    assert by_user(read_rows(tmp_path / "out.csv")) == by_user(rows_of(expected))
    for copy in (kr.open_run(tmp_path / "a"), pickle.loads(pickle.dumps(model))):
        assert copy.recommend(USERS) == expected
    found = model.evaluate(frame_of(TEST))
    recomputed = recall_and_ndcg(by_user(rows_of(expected)), TEST, 20)
    assert (found["recall"], found["ndcg"]) == pytest.approx(recomputed)


@pytest.mark.parametrize(
    ("kind", "first"), [("int32", -5), ("int64", 2**62), ("uint64", 2**63 - 9), ("float64", 0)]
)
def test_integers_come_back_as_integers(kind, first):
    items = np.array([first + int(item) for _, item in TRAIN], kind)
    model = kr.Recommender().fit({"user": [int(user[1:]) for user, _ in TRAIN], "item": items})
    found = model.recommend(3, 1000, include_seen=True).to_pydict()
    assert sorted(found["item"]) == sorted(set(items.tolist())) == sorted(model.items_.to_pylist())
    assert {type(value) for value in found["item"] + found["user"]} == {int}
    assert model.similar(items[:1]).num_rows == 10


def test_someone_new_is_served_as_a_user_with_those_items(model):
    for user in USERS[:30]:
        expected = model.recommend(user).drop_columns("user")
        assert model.recommend_for([*SEEN[user], "unknown"]) == expected
    popular = model.recommend("nobody", 4)["item"].to_pylist()
    assert model.recommend_for([], 4)["item"].to_pylist() == popular == model.items_[:4].to_pylist()
    assert model.recommend([]).num_rows == 0
    assert model.recommend([1, "u1"], 1)["user"].to_pylist() == ["1", "u1"]


def test_similar_items_share_a_taste(model):
    items = model.items_[:80].to_pylist()
    rows = rows_of(model.similar(items, 5))
    assert sum(taste_of(a) == taste_of(b) for a, b, *_ in rows) > 0.9 * len(rows) == 360
    assert all(a != b and 0 < score <= 1 for a, b, _, score in rows)
    everything = model.similar(items[0], 10**9)["similar"].to_pylist()
    assert sorted([*everything, items[0]]) == sorted(model.items_.to_pylist())
    assert everything[:5] == [b for _, b, *_ in rows[:5]]


@pytest.mark.parametrize("liked", [0, 1])
def test_strength_counts(model, liked):
    items = [["0000", "0008", "0016"], ["0001", "0009", "0017"]]
    rows = [(*pair, 1) for pair in TRAIN]
    rows += [
        ("ann", item, 50 if taste == liked else 1) for taste in (0, 1) for item in items[taste]
    ]
    rows += [("ann", f"{24 + liked:04}", 0)]
    fitted = kr.Recommender().fit(frame_of(rows, ("user", "item", "n")), weight="n")
    found = fitted.recommend("ann", 5)["item"].to_pylist()
    assert f"{24 + liked:04}" not in found
    repeated = model.recommend_for(items[liked] * 50 + items[1 - liked], 5)["item"].to_pylist()
    assert {taste_of(item) for item in found + repeated} == {liked}


def test_with_times_it_learns_that_tastes_change():
    draw, rows = random.Random(0), []
    for user in range(600):
        tastes = [draw.randrange(8)] * draw.randrange(3, 12) + [draw.randrange(8)] * draw.randrange(
            7, 16
        )
        rows += [(user, 8 * draw.randrange(50) + taste, at) for at, taste in enumerate(tastes)]
    model = kr.Recommender().fit(frame_of(rows, ("user", "item", "at")), time="at")
    old, new = [0, 8, 16, 24, 32, 40], [1, 9, 17, 25]
    for history, taste in ((old + new, 1), (new + old, 0)):
        assert {item % 8 for item in model.recommend_for(history, 5)["item"].to_pylist()} == {taste}


def test_partial_fit_keeps_up_with_fit():
    train, test = split(planted(600))
    random.Random(0).shuffle(train)
    model = kr.Recommender()
    for part in range(10):
        model.partial_fit(frame_of(train[part::10]))
    whole = kr.Recommender().fit(frame_of(train))
    assert (model.users_, model.items_) == (whole.users_, whole.items_)
    recalls = [each.evaluate(frame_of(test))["recall"] for each in (model, whole)]
    assert recalls[0] == pytest.approx(recalls[1], rel=0.05)


def test_an_interrupted_partial_fit_adds_nothing(monkeypatch):
    model, original = kr.Recommender().fit(frame_of(TRAIN)), GraphRankLearner.finish

    def interrupted(learner):
        original(learner)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(GraphRankLearner, "finish", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.partial_fit(frame_of(TEST))
    once = kr.Recommender().fit(frame_of(TRAIN)).partial_fit(frame_of(TEST))
    assert model.partial_fit(frame_of(TEST)).recommend(USERS) == once.recommend(USERS)


def dated(*days):
    return {"user": ["ann"] * len(days), "item": list(days), "day": list(days)}


@pytest.mark.parametrize(
    ("parts", "iso"),
    [
        ([("02/28/2024",), ("03/04/2024",), ("03/13/2024",)], ["02-28", "03-04", "03-13"]),
        (
            [("28/02/24", "01/03/24"), ("2024-03-02",), ("04/03/24",)],
            ["02-28", "03-01", "03-02", "03-04"],
        ),
    ],
)
def test_later_dates_are_read_in_the_order_of_the_first(parts, iso):
    model = kr.Recommender()
    for days in parts:
        model = pickle.loads(pickle.dumps(model.partial_fit(dated(*days), time="day")))
    times = model._parts[1].ranker.tensors()["history.times"]
    assert [str(np.datetime64(int(time), "s"))[5:10] for time in sorted(times)] == iso


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("2024-03-20", "03/04/2024", "could have the day first or the month first"),
        ("03/04/2024", "04/01/2024", "could have the day first or the month first"),
        ("03/04/2024", "03/13/2024", "the model's were ambiguous"),
    ],
)
def test_later_dates_of_no_clear_order_are_refused(first, second, message):
    model = kr.Recommender().fit(dated(first), time="day")
    with pytest.raises(ValueError, match=message):
        model.partial_fit(dated(second))


def test_ids_may_be_the_keys_of_a_dict_or_an_array_of_no_dimensions(model):
    assert model.recommend(SEEN.keys()) == model.recommend(USERS)
    assert model.recommend(np.array("u1")) == model.recommend("u1")


def test_lists_are_served_while_it_learns():
    model = kr.Recommender().fit(frame_of(TRAIN))
    parts = [frame_of(planted(5, seed=n, first_user=1000 + 5 * n)) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        learning = [pool.submit(model.partial_fit, part) for part in parts]
        sizes = set(pool.map(lambda _: model.recommend(USERS).num_rows, range(10)))
    assert [future.exception() for future in learning] == [None] * 8
    assert (sizes, len(model.users_)) == ({20 * len(USERS)}, len(USERS) + 40)


@pytest.mark.parametrize(
    "rows",
    [
        [(1, 1)],
        [(user, user) for user in range(50)],
        [(1, item) for item in range(700)],
        [(user, item) for user in range(9) for item in range(9)],
        [(user, 7) for user in range(50)] + [(0, 8)],
    ],
)
def test_odd_shapes_give_whole_lists(rows):
    model, seen = kr.Recommender().fit(frame_of(rows)), by_user(rows)
    table, items = model.recommend([*seen, -1], 1000), {item for _, item in rows}
    found = by_user(rows_of(table))
    assert all(set(found.get(u, ())) == items - set(seen.get(u, ())) for u in [*seen, -1])
    assert np.isfinite(table["score"]).all()
    assert model.similar(rows[0][1], 1000).num_rows == len(items) - 1


def test_a_mistake_changes_nothing(model):
    before = model.recommend(USERS)
    zeros = frame_of([(*pair, 0) for pair in TRAIN], ("user", "item", "n"))
    for call, kind, message in [
        (lambda: model.fit({"a": [1], "b": [2]}), ValueError, "with user= and item="),
        (lambda: model.fit(zeros, weight="n"), ValueError, "nothing to learn"),
        (lambda: model.fit(zeros, weight=[1, 2]), TypeError, "by its name"),
        (lambda: model.partial_fit({"user": ["a", None], "item": [1, 2]}), ValueError, "row 2"),
        (lambda: model.partial_fit({"user": ["a"], "item": [[1, 2]]}), ValueError, "is a list"),
        (lambda: model.recommend("u1", 0), ValueError, "k = 0 must be at least 1"),
        (lambda: model.recommend("u1", 2.5), TypeError, "k must be an integer"),
        (lambda: model.recommend(["u1", None]), ValueError, "index 1 has no value"),
        (lambda: model.recommend([1e17]), ValueError, "lost digits"),
        (lambda: model.recommend(pd.DataFrame(zeros)), TypeError, "not a table"),
        (lambda: model.similar(["0001", "x"]), ValueError, "the item 'x' is not in"),
        (lambda: kr.Recommender().recommend("u1"), ValueError, "not fitted"),
        (lambda: kr.Recommender(epochs=0).fit(zeros), ValueError, "epochs = 0"),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert model.recommend(USERS) == before


def test_it_needs_no_torch():
    code = """
        import sys
        sys.modules["torch"] = None
        import keyrow as kr
        model = kr.Recommender().fit({"user": ["a", "a", "b"], "item": ["007", "x", "x"]})
        print(model.recommend("b")["item"][0])
    """
    assert run_python(code) == "007\n"
