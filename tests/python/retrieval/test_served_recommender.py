"""A retrieval model's export, in Python and over HTTP."""

import json
import pickle
import random
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import keyrow as kr
from helpers import figures
from keyrow._base import _core
from retrieval.interaction_logs import (
    by_user,
    frame_of,
    planted,
    recall_and_ndcg,
    rows_of,
    split,
    write_rows,
)
from serve.http_servers import command, serving, wait_until

pytestmark = pytest.mark.cpu_engine

TRAIN, TEST = split(planted(400, 2000))
TRAIN += [(f"rare{n}", f"r{n + step}") for n in range(40) for step in (0, 1)]
TRAIN += [("rare0", "0000"), ("u0", 'a "b" é')]
USERS = list(by_user(TRAIN))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retrieval")
    model = kr.Recommender().fit(frame_of(TRAIN))
    model.save(folder / "run")
    command("export", folder / "run", "--out", folder / "export")
    test = write_rows(folder / "test.csv", TEST)
    return SimpleNamespace(model=model, run=folder / "run", export=folder / "export", test=test)


@pytest.fixture
def export(keyrow, shop, tmp_path):
    return lambda *flags: figures(
        keyrow("export", shop.run, "--out", tmp_path / "e", "--json", *flags)
    )


def test_an_export_gives_the_bits_of_its_run(shop, keyrow):
    served = pickle.loads(pickle.dumps(kr.serving.Model(shop.export)))
    for method, ids in (("recommend", [*USERS, "x"]), ("recommend_for", ["r3"]), ("similar", "r3")):
        for k in (20, 900):
            assert getattr(served, method)(ids, k) == getattr(shop.model, method)(ids, k)
    assert served.recommend("rare9") == served.recommend(USERS).slice(20 * USERS.index("rare9"), 20)
    assert [column.name for column in served.columns] == ["user", "item"]
    assert figures(keyrow("inspect", shop.export, "--json"))["model"] == "graphrank"
    with pytest.raises(kr.serving.InputError, match="call recommend"):
        served.predict({"user": "u1", "item": "0001"})


def test_check_reports_what_a_smaller_type_costs(export, shop, tmp_path):
    whole = export()
    assert export()["bytes_written"] == 0
    small = export("--dtype", "int8", "--check", shop.test)
    lists = by_user(rows_of(kr.serving.Model(tmp_path / "e").recommend(USERS)))
    assert small["check"]["export"]["recall"] == pytest.approx(recall_and_ndcg(lists, TEST, 20)[0])
    assert small["check"]["export"] == pytest.approx(small["check"]["run"], abs=0.005)
    assert small["bytes"] < whole["bytes"]


def test_vectors_give_the_recall_that_is_reported(export, shop, tmp_path):
    for _ in range(2):
        report = export("--vectors", tmp_path / "v.parquet", "--check", shop.test)["vectors"]
    rows = pq.read_table(tmp_path / "v.parquet").to_pylist()
    users, items = (
        {r["id"]: r["vector"] for r in rows if r["table"] == t} for t in ("user", "item")
    )
    assert [r["key"] for r in rows] == kr.arrays.hash_keys([r["id"] for r in rows]).tolist()
    names, matrix, lists = list(items), np.array(list(items.values())), {}
    for user, seen in by_user(TRAIN).items():
        order = np.argsort(-matrix @ users[user], kind="stable")[: 20 + len(seen)]
        lists[user] = [names[i] for i in order if names[i] not in seen][:20]
    assert report["recall"] == pytest.approx(recall_and_ndcg(lists, TEST, 20)[0], abs=0.003)
    full = rows_of(shop.model.recommend(USERS))
    shared = np.mean([item in lists[user] for user, item, *_ in full])
    assert report["recall_of_model"] == pytest.approx(shared, abs=0.003)


def test_an_index_supplies_candidates(export, shop, tmp_path, monkeypatch):
    faiss = pytest.importorskip("faiss")
    report, path = export("--index")["index"], tmp_path / "e"
    exact = kr.serving.Model(path, exact=True).recommend(USERS)
    assert exact == shop.model.recommend(USERS)
    calls, search = [], faiss.IndexIVFScalarQuantizer.search
    monkeypatch.setattr(
        faiss.IndexIVFScalarQuantizer, "search", lambda *a: calls.append(1) or search(*a)
    )
    found = {row[:2] for row in rows_of(kr.serving.Model(path).recommend(USERS))}
    assert len(found) == exact.num_rows
    assert report["recall"] == pytest.approx(np.mean([r[:2] in found for r in rows_of(exact)]))
    assert report["searching_users"] == len(calls) / len(USERS) > 0.05
    assert min(report["recall"], report["search_recall"]) > 0.9

    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.warns(UserWarning, match="without Faiss"):
        assert kr.serving.Model(path).recommend(USERS) == exact


def test_a_damaged_export_gives_no_list(shop, tmp_path):
    path, draw = shutil.copytree(shop.export, tmp_path / "e"), random.Random(0)
    [file] = path.glob("*-tensors.keyrow")
    whole, expected, refused = file.read_bytes(), shop.model.recommend(USERS), 0
    for _ in range(20):
        damaged = bytearray(whole)
        damaged[draw.randrange(len(whole))] ^= 16
        file.write_bytes(damaged)
        try:
            assert kr.serving.Model(path).recommend(USERS) == expected
        except ValueError:
            refused += 1
    assert refused > 10
    file.write_bytes(whole)
    served = kr.serving.Model(path, verify=True)
    file.write_bytes(whole[:5000])
    with pytest.raises(ValueError, match="cut short"):
        served.recommend(USERS)


def test_the_server_recommends_and_follows_exports(shop, tmp_path):
    path, model = shutil.copytree(shop.export, tmp_path / "shop"), shop.model

    def reply_of(table, name="item", known=True):
        scores = pytest.approx(table["score"].to_pylist())
        return {"items": table[name].to_pylist(), "scores": scores, "known": known}

    with serving(path, tmp_path) as server:
        post = server.post
        assert post("/recommend", {"user": "u1"}) == (200, reply_of(model.recommend("u1")))
        both = [
            reply_of(model.recommend("u0", 99, include_seen=True)),
            reply_of(model.recommend(5, 99), known=False),
        ]
        request = {"users": ["u0", 5], "k": 99, "include_seen": True}
        assert post("/recommend", request) == (200, {"recommendations": both})
        assert post("/recommend", {"items": ["r1"]})[1] == reply_of(model.recommend_for("r1"))
        assert post("/similar", {"item": "r1"})[1] == reply_of(model.similar("r1"), "similar")
        for route, body, status, message in [
            ("/recommend", {}, 400, '"user" or "users" or "items"'),
            ("/recommend", {"user": "u1", "k": 0}, 400, "'k': must be a whole number"),
            ("/recommend", {"user": None}, 400, "'user': has no value"),
            ("/recommend", {"user": 1, "items": []}, 400, "cannot be combined"),
            ("/recommend", {"user": 1, "K": 3}, 400, "'K': is not known"),
            ("/recommend", {"users": "u1"}, 400, "must be a list"),
            ("/recommend", b'{"user": "u1"', 400, "JSON"),
            ("/recommend", {"users": [1] * 1001, "k": 1}, 413, "limit of 1000"),
            ("/recommend", {"users": [1] * 1000, "k": 101}, 413, "limit of 100000"),
            ("/similar", {"item": "x"}, 400, "not among the model's items"),
            ("/predict", [{"user": "u1"}], 404, "POST to /recommend"),
        ]:
            got, reply = post(route, body)
            assert (got, message in reply["error"]) == (status, True), reply
        metrics = server.metrics()
        assert metrics["keyrow_requests_total 200 recommend"] == 3
        assert metrics["keyrow_unknown_id_share user"] == pytest.approx(1 / 3)

        numbers = kr.Recommender().fit({"user": ["u1", "b", "b"], "item": [1, 1, 2**62 + 1]})
        numbers.save(tmp_path / "run")
        command("export", tmp_path / "run", "--out", path)
        wait_until(lambda: post("/recommend", {"user": "u1"})[1]["items"] == [2**62 + 1])


def test_fuzzed_requests_are_answered_or_refused(shop):
    version = _core.ServedRecommender(shop.export, False, lambda _: None).current()
    endpoint, draw = _core.RecommenderEndpoint(version, np.zeros(4, np.uint64)), random.Random(0)
    bodies = [{"users": ["u1", 7, 1.5], "k": 3, "include_seen": False}, {"items": ["r1", "é"]}]
    outcomes = set()
    for _ in range(3000):
        body = bytearray(json.dumps(draw.choice(bodies)).encode())
        for _ in range(draw.randrange(1, 3)):
            at = draw.randrange(len(body))
            body[at : at + draw.randrange(3)] = [draw.choice(b'{}[]",:\\019-e.n \xff')]
        try:
            outcomes.add(type(json.loads(endpoint.recommend(bytes(body))[0])))
        except kr.serving.InputError as error:
            outcomes.add(type(error))
    assert outcomes == {dict, kr.serving.InputError}
