"""Interactions with planted tastes, and an independent recall and NDCG."""

import csv
import math
import random
from collections import defaultdict

TASTES = 8


def taste_of(item):
    return int(item) % TASTES


def planted(users=240, items=400, seed=0, first_user=0):
    """Distinct pairs of texts with leading zeros. Nine in ten suit their user's taste."""
    draw, pairs = random.Random(seed), {}
    for user in range(first_user, first_user + users):
        for _ in range(draw.randrange(5, 25)):
            taste = user % TASTES if draw.random() < 0.9 else draw.randrange(TASTES)
            item = int(items // TASTES * draw.random() ** 2) * TASTES + taste
            pairs[f"u{user}", f"{item:04}"] = None
    return list(pairs)


def split(pairs):
    return [p for i, p in enumerate(pairs) if i % 5], [p for i, p in enumerate(pairs) if not i % 5]


def frame_of(rows, names=("user", "item")):
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def write_rows(path, rows, header=("user", "item"), **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *rows] if header else rows)
    return path


def by_user(pairs):
    items = defaultdict(list)
    for user, item, *_ in pairs:
        items[user].append(item)
    return dict(items)


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def rows_of(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def recall_and_ndcg(lists, test, k):
    recalls, ndcgs = [], []
    for user, items in by_user(test).items():
        wanted = set(items)
        ranks = [rank for rank, item in enumerate(lists.get(user, [])[:k]) if item in wanted]
        gain, best = (
            sum(1 / math.log2(rank + 2) for rank in some)
            for some in (ranks, range(min(len(wanted), k)))
        )
        recalls.append(len(ranks) / len(wanted))
        ndcgs.append(gain / best)
    return sum(recalls) / len(recalls), sum(ndcgs) / len(ndcgs)
