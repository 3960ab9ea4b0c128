"""`keyrow train --task retrieval`, and the commands that take its runs."""

import csv
import gzip
import json
import os
import random
import signal
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import keyrow as kr
from helpers import FIXTURES, checksums, figures, metrics_of, run_python
from keyrow._learn.graphrank.learner import GraphRankLearner
from retrieval.interaction_logs import (
    by_user,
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


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows("train.csv", TRAIN)
    write_rows("test.csv", TEST)


@pytest.fixture
def train(keyrow):
    def run(*flags, data="train.csv"):
        return figures(keyrow("train", data, "--task", "retrieval", "--json", *flags))

    return run


@pytest.fixture
def lists(keyrow):
    def run(*flags, run="run"):
        status, _, errors = keyrow("recommend", run, "-o", "lists.csv", *flags)
        assert status == 0, errors
        return read_rows("lists.csv")

    return run


def refusal(result):
    status, _, errors = result
    assert status == 2, errors
    return errors.splitlines()[-1]


@pytest.mark.parametrize("k", [1, 20, 150])
def test_the_figures_are_those_of_the_lists(train, lists, keyrow, k):
    test = [*TEST, ("stranger", "0000"), ("u1", "new item"), TRAIN[0], TEST[0]]
    write_rows("test.csv", test)
    reported = train("--test", "test.csv", "--out", "run", "-k", k)
    found = by_user(lists("--users", "test.csv", "-k", k))
    assert (reported["recall"], reported["ndcg"]) == pytest.approx(recall_and_ndcg(found, test, k))

    counts, seen = Counter(item for _, item in TRAIN), by_user(TRAIN)
    keys = dict(zip(counts, kr.arrays.hash_keys(list(counts)).tolist(), strict=True))
    order = sorted(counts, key=lambda item: (-counts[item], keys[item]))
    popular = {user: [i for i in order if i not in seen.get(user, ())] for user in found}
    expected = recall_and_ndcg(popular, test, k)
    assert (reported["popular_recall"], reported["popular_ndcg"]) == pytest.approx(expected)
    assert reported["recall"] > 1.2 * reported["popular_recall"]
    evaluated = figures(keyrow("eval", "run", "test.csv", "--json"))
    assert (evaluated["recall"], evaluated["k"]) == (reported["recall"], k)


@pytest.mark.slow
def test_gowalla_reaches_the_best_published_recall(train, lists, real_data):
    files = [real_data / "gowalla" / f"{part}.csv.gz" for part in ("train", "test")]
    reported = train("--test", files[1], "--out", "run", data=files[0])
    with gzip.open(files[1], "rt") as file:
        recomputed = recall_and_ndcg(by_user(lists()), list(csv.reader(file))[1:], 20)
    assert (reported["recall"], reported["ndcg"]) == pytest.approx(recomputed)
    assert reported["recall"] > 0.194


def test_raw_ratings_beat_popularity(train, keyrow, real_data):
    columns = ["--user", "column1", "--item", "column2", "--time", "column4"]
    reported = train(*columns, "--out", "run", data=real_data / "movietweetings/ratings.dat.gz")
    assert reported["recall"] > 1.2 * reported["popular_recall"]
    assert keyrow("similar", "run", "0111161")[1].splitlines()[1].startswith("0111161,")


def test_lists_are_ranked_and_leave_seen_items_out(train, lists):
    train("--out", "run")  # The held-out fifth is learnt after the test.
    seen, items = by_user(TRAIN), {item for _, item in TRAIN}
    rows = lists("-k", 10**12)
    assert [user for user, _, rank, _ in rows if rank == "1"] == sorted(seen)
    for user, found in by_user([(r[0], r[1:]) for r in rows]).items():
        ids, ranks, scores = zip(*found, strict=True)
        assert sorted(ids) == sorted(items - set(seen[user]))
        assert list(map(int, ranks)) == list(range(1, len(ids) + 1))
        assert sorted(scores, key=float, reverse=True) == list(scores)
    for k in (7, 200):
        assert lists("-k", k) == [row for row in rows if int(row[2]) <= k]
    with_seen = by_user(lists("-k", 10**6, "--include-seen"))
    assert {frozenset(found) for found in with_seen.values()} == {frozenset(items)}
    assert {u: [i for i in with_seen[u] if i not in seen[u]] for u in seen} == by_user(rows)


def test_it_says_when_it_does_not_beat_popularity(keyrow):
    draw = random.Random(0)
    write_rows("test.csv", [(user, "top") for user, _ in TEST])
    write_rows("train.csv", [*TRAIN, *((f"x{draw.random()}", "top") for _ in range(200))])
    _, output, _ = keyrow("train", "train.csv", "--task", "retrieval", "--test", "test.csv")
    assert "popular items give recall@20 1.0000" in output
    assert "does not beat popularity" in output
    assert "does not beat" not in "".join(keyrow("train", "train.csv", "--task", "retrieval")[1:])


def test_test_rows_decide_nothing(train):
    write_rows("other.csv", planted(seed=5))
    for name, flags in (("a", ["--test", "test.csv"]), ("b", ["--test", "other.csv"])):
        train("--out", name, *flags)
    assert train("--out", "c", "--no-test")["recall"] is None
    assert checksums(Path("a")) == checksums(Path("b")) == checksums(Path("c"))


def test_the_last_fifth_by_time_is_held_out(train):
    rows = [(u, i, t) for u, items in by_user(TRAIN).items() for t, i in enumerate(items)]
    sizes = Counter(user for user, _ in TRAIN)
    is_late = [t >= sizes[u] - max(round(sizes[u] / 5), 1) for u, _, t in rows]
    for name, keeps in (("early.csv", False), ("late.csv", True)):
        chosen = [row for row, late in zip(rows, is_late, strict=True) if late == keeps]
        write_rows(name, chosen, ("user", "item", "at"))
    random.Random(0).shuffle(rows)
    write_rows("all.csv", rows, ("user", "item", "at"))
    named = train("--time", "at", "--test", "late.csv", data="early.csv")
    assert train("--time", "at", data="all.csv") == named


@pytest.mark.slow
def test_any_thread_count_and_instruction_set_gives_the_same_bits():
    write_rows("train.csv", planted(1500, 2000))
    code = """
        import sys
        from keyrow._cli import app
        for line in ("train train.csv --task retrieval --out {}", "recommend {} -o -"):
            app(line.format(sys.argv[1]).split(), standalone_mode=False)
    """
    one = run_python(code, "a", OMP_NUM_THREADS="1", KEYROW_ISA="baseline")
    assert run_python(code, "b", OMP_NUM_THREADS="5") == one
    assert checksums(Path("a")) == checksums(Path("b"))


def test_a_stopped_run_resumes_to_the_same_bits(train, keyrow, monkeypatch):
    whole, original = train("--out", "whole"), GraphRankLearner.train

    def signalled(*arguments):
        original(*arguments)
        os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(GraphRankLearner, "train", signalled)
        status, _, errors = keyrow("train", "train.csv", "--task", "retrieval", "--out", "run")
    assert (status, "--resume" in errors) == (143, True)
    assert "has not finished" in refusal(keyrow("recommend", "run", "-o", "-"))
    assert figures(keyrow("train", "train.csv", "--out", "run", "--resume", "--json")) == whole
    assert checksums(Path("run")) == checksums(Path("whole"))
    assert metrics_of(Path("run")) == metrics_of(Path("whole"))


@pytest.mark.parametrize(
    ("method", "flags"),
    [
        ("finish", []),
        ("read", ["--init-from", "old"]),
        ("finish", ["--init-from", "old"]),
        ("train", ["--init-from", "old", "--dim", 4]),
    ],
)
def test_a_stopped_run_that_lacks_pairs_is_not_finished(train, keyrow, monkeypatch, method, flags):
    train("--out", "old")
    whole = train("--out", "whole", *flags, data="test.csv")
    original = getattr(GraphRankLearner, method)

    def signalled(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(GraphRankLearner, method, signalled)
        assert keyrow("train", "test.csv", "--task", "retrieval", "--out", "run", *flags)[0] == 143
    assert "has not finished" in refusal(keyrow("recommend", "run", "-o", "-"))
    assert train("--out", "run", "--resume", *flags[:2], data="test.csv") == whole
    assert checksums(Path("run")) == checksums(Path("whole"))


def test_more_epochs_go_on_from_before_the_held_out_pairs(train, keyrow):
    train("--out", "run", "--epochs", 2)
    assert train("--out", "run", "--resume", "--epochs", 4) == train("--out", "a", "--epochs", 4)
    assert checksums(Path("run")) == checksums(Path("a"))
    for flags, message in [
        (["train.csv"], "holds a run"),
        (["train.csv", "--resume", "--epochs", 3], "has had more than 3"),
        (["train.csv", "--resume", "--seed", 1], "--seed"),
        (["test.csv", "--resume"], "trained on other rows"),
    ]:
        assert message in refusal(keyrow("train", *flags, "--task", "retrieval", "--out", "run"))


def test_init_from_takes_in_new_users_and_items(train, lists, keyrow):
    train("--out", "old")
    new = [(user, item) for user, item in planted(40, seed=1, first_user=1000)]
    new += [(user, "9001") for user in by_user(new) if int(user[1:]) % 8 == 1]
    write_rows("new.csv", new)
    before = checksums(Path("old"))
    status, _, errors = keyrow("train", "new.csv", "--init-from", "old", "--out", "run")
    assert (status, "Going on from the earlier model" in errors) == (0, True)
    found, seen = by_user(lists("-k", 5)), by_user(TRAIN + new)
    assert found.keys() == seen.keys()
    assert not any(set(found[user]) & set(seen[user]) for user in seen)
    suits = [taste_of(i) == int(user[1:]) % 8 for user in by_user(new) for i in found[user]]
    assert sum(suits) > 0.9 * len(suits)
    similar = figures(keyrow("similar", "run", "9001", "-k", 3, "--json"))["similar"]
    assert [taste_of(row["similar"]) for row in similar] == [1] * 3
    assert checksums(Path("old")) == before

    done = checksums(Path("run"))
    train("--init-from", "old", "--out", "run", "--resume", data="new.csv")
    assert checksums(Path("run")) == done


@pytest.mark.parametrize(
    "text",
    [
        "user\nu7\nnobody at all\nu3\nu7\n",
        "u7\nnobody at all\n\nu3\n",
        "N;User ID\n1;u7\n2;nobody at all\n3; u3",
        "user_id,\nu7,\nnobody at all,\nu3,\n",
        'March mailing\n""\nuser\nu7\nnobody at all\nu3\n',
        "Sent in March, 2024\n\nUser\nu7\nnobody at all\nu3\n",
        "# Exported: 2024-03-01\n# By: shop\nuser\nu7\nnobody at all\nu3\n",
        "sep=,\nuser\nu7\nnobody at all\nu3\n",
    ],
)
def test_a_list_of_users(train, keyrow, text):
    train("--out", "run", "--no-test")
    Path("users.txt").write_text(text)
    status, _, errors = keyrow("recommend", "run", "--users", "users.txt", "-o", "a.csv", "-k", 2)
    assert (status, "most popular items: 1 of 3" in errors) == (0, True)
    found = by_user(read_rows("a.csv"))
    assert list(found) == ["u7", "nobody at all", "u3"]
    assert found["nobody at all"] == [i for i, _ in Counter(i for _, i in TRAIN).most_common(2)]


def test_a_user_who_is_called_user_is_no_header(train, lists):
    train("--out", "run", "--no-test")
    Path("users.txt").write_text("u7\nuser\nu3\n")
    assert list(by_user(lists("--users", "users.txt"))) == ["u7", "user", "u3"]


def test_ids_come_back_as_they_were_written(train, keyrow):
    items = ["007", "7", "1e3", "NA", "a,b", 'say "x"', "Zoë", "=1+1", str(2**70), "5.0", "x\ny"]
    write_rows("train.csv", [(f"0{u}", items[(u + i) % 11]) for u in range(11) for i in range(4)])
    train("--out", "run")
    for name in ("a.parquet", "a.jsonl", "a.csv"):
        assert keyrow("recommend", "run", "-o", name, "--include-seen")[0] == 0
    table = pq.read_table("a.parquet")
    assert table.schema.names == ["user", "item", "rank", "score"]
    assert {row[:2] for row in rows_of(table)} == {(f"0{u}", i) for u in range(11) for i in items}
    lines = map(json.loads, Path("a.jsonl").read_text().splitlines())
    assert [tuple(line.values())[:3] for line in lines] == [row[:3] for row in rows_of(table)]
    assert {row[1] for row in read_rows("a.csv")} == {"'" * (i[0] == "=") + i for i in items}


def test_mistakes_are_named(train, keyrow, log):
    train("--out", "run")
    assert keyrow("train", log, "--out", "clicks")[0] == 0
    write_rows("plain.csv", TRAIN, ("a", "b"))
    write_rows("two.csv", [(u, i, i) for u, i in TRAIN], ("user", "artist_id", "track_id"))
    retrieval = ("--task", "retrieval")
    for arguments, message in [
        (["train", "plain.csv", *retrieval], "which column holds the users and which the items"),
        (["train", "two.csv", *retrieval], "any of artist_id, track_id could hold the items"),
        (["train", "train.csv", *retrieval, "--item", "user"], "cannot have two roles"),
        (["train", "train.csv", *retrieval, "--time", "at"], "has no column 'at'"),
        (["train", "train.csv", *retrieval, "-k", 0], "-k: 0 must be at least 1"),
        (["train", "train.csv", *retrieval, "--lr", 1], "--lr: retrieval has no use"),
        (["train", "train.csv", *retrieval, "--model", "dlrm"], "dlrm cannot recommend"),
        (["train", "train.csv", *retrieval, "--dim", 2000], "at most 1024"),
        (["train", "train.csv", *retrieval, "--init-from", "clicks"], "is a run of countnet"),
        (["train", "train.csv", "--task", "binary", "--init-from", "run"], "task is retrieval"),
        (["train", "train.csv"], "add --task retrieval"),
        (["train", log, "--user", "C1"], "--user: it is only for"),
        (["recommend", "run", "-o", "a.csv", "-k", -1], "-k: -1 must be at least 1"),
        (["recommend", "run", "-o", "test.csv", "--users", "test.csv"], "one of the inputs"),
        (["recommend", "run", "-o", "a.csv", "--users", "plain.csv"], "which column holds"),
        (["recommend", "clicks", "-o", "a.csv"], "cannot recommend"),
        (["similar", "run", "0001", "1"], "the item '1' is not in the training rows"),
        (["similar", "run", "0001", "-k", 0], "-k: 0"),
        (["predict", "run", "test.csv", "-o", "a.csv"], "use `keyrow recommend`"),
        (["eval", "run", "test.csv", "--importance"], "retrieval has no use"),
        (["export", "clicks", "--out", "e", "--index"], "--index: it is only for"),
        (["convert", "train.csv", "--out", "d", *retrieval], "not interactions"),
    ]:
        assert message in refusal(keyrow(*arguments)), arguments
    assert not os.path.exists("a.csv")


def test_a_stored_run_and_export_give_their_lists():
    folder = FIXTURES / "retrieval-v1"
    expected = json.loads((folder / "lists.json").read_text())
    for model in (kr.open_run(folder / "run"), kr.serving.Model(folder / "export")):
        found = model.recommend(list(dict.fromkeys(expected["user"])), 5).to_pydict()
        assert found == expected | {"score": pytest.approx(expected["score"], rel=1e-5)}
