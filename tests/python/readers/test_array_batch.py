"""Cutting a batch by samples and by features, against the same cuts of nested lists."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keyrow._readers.batch import ArrayBatch


def batch_of(bags, labels):
    keys = [key for feature in bags.values() for bag in feature for key in bag]
    lengths = [len(bag) for feature in bags.values() for bag in feature]
    return ArrayBatch(
        list(bags),
        np.array(keys, np.int64),
        np.array(lengths, np.int32).reshape(len(bags), len(labels)),
        np.array(labels, np.float32),
        np.array(labels, np.float32)[:, None],
    )


@given(st.data(), st.integers(0, 5), st.integers(0, 3))
def test_cuts_keep_each_bag_with_its_sample_and_feature(data, samples, features):
    feature = st.lists(st.lists(st.integers(-9, 9), max_size=3), min_size=samples, max_size=samples)
    bags, labels = {name: data.draw(feature) for name in "abc"[:features]}, range(samples)
    names = data.draw(st.permutations(list(bags)))[: data.draw(st.integers(0, features))]
    rows = slice(*sorted(data.draw(st.integers(0, samples)) for _ in range(2)))
    cut = batch_of(bags, labels).with_features(names).with_samples(rows)
    wanted = batch_of({name: bags[name][rows] for name in names}, labels[rows])
    assert list(cut.features) == names
    for field in ("keys", "lengths", "labels", "dense"):
        np.testing.assert_array_equal(getattr(cut, field), getattr(wanted, field), strict=True)
