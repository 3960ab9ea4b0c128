"""`implicit`'s ALS on files of `user,item`. It prints the seconds of fitting and of ranking all
users, which leave out its imports and its reading, and its recall.

Usage: python -m bench.retrieval_peer TRAIN TEST
"""

import json
import os
import sys
import time

K = 20


def main(train_path: str, test_path: str) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # As `implicit` asks, since it has threads of its own.
    import numpy as np
    from implicit.cpu.als import AlternatingLeastSquares
    from pyarrow import csv
    from scipy.sparse import csr_matrix

    pairs = [[c.to_numpy() for c in csv.read_csv(path).columns] for path in (train_path, test_path)]
    shape = [1 + max(ids.max() for ids in side) for side in zip(*pairs, strict=True)]
    train, test = (csr_matrix((np.ones(len(p[0]), np.float32), p), shape) for p in pairs)

    start = time.perf_counter()
    model = AlternatingLeastSquares(64, 30, alpha=30, iterations=15, num_threads=2, random_state=0)
    model.fit(train, show_progress=False)
    fitted = time.perf_counter()
    users = np.arange(shape[0])
    lists, _ = model.recommend(users, train, K)
    ranked = time.perf_counter()

    hits = test[users.repeat(K), lists.ravel()].reshape(-1, K).sum(1).A1
    wanted = np.diff(test.indptr)
    recall = (hits[wanted > 0] / wanted[wanted > 0]).mean()
    print(json.dumps({"fit": fitted - start, "rank": ranked - fitted, "recall": float(recall)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
