"""Feature specs, split-binary data sets, `keyrow convert` and the factory."""

import os
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml

import keyrow as kr
from helpers import figures
from keyrow.data import FeatureSpec, ParametricDataset

pytestmark = pytest.mark.cpu_engine

SIZES = {"a": 10, "b": 50_000, "c": 200, "d": 2**40, "e": 30}


def write_generated(spec, rows=103):
    """With NumPy alone. Returns each mapping's columns."""
    written = {}
    for seed, (mapping, chunks) in enumerate(spec.source_spec.items()):
        [batch] = kr.data.RandomRecDataset.from_spec(spec, rows, 1, seed=seed)
        columns = {
            name: bags.values().numpy() for name, bags in batch.sparse_features.to_dict().items()
        }
        columns[spec.channel_spec["label"][0]] = batch.labels.numpy().astype(int)
        for i, name in enumerate(spec.get_numerical_feature_names()):
            columns[name] = batch.dense_features[:, i].half().double().numpy()
        for chunk in chunks:
            (path := spec.base_directory / chunk["files"][0]).parent.mkdir(exist_ok=True)
            own = [columns[name] for name in chunk["features"]]
            if chunk["type"] == "csv":
                path.write_text(
                    "".join(",".join(map(str, row)) + "\n" for row in zip(*own, strict=True))
                )
            else:
                np.stack(own, 1).astype(spec.feature_spec[chunk["features"][0]]["dtype"]).tofile(
                    path
                )
        written[mapping] = columns
    return written


def assert_holds(batches, spec, columns):
    batches = list(batches)
    assert (
        torch.cat([b.labels for b in batches]).tolist()
        == columns[spec.channel_spec["label"][0]].tolist()
    )
    for name in spec.get_categorical_feature_names():
        assert (
            torch.cat([b.sparse_features[name].values() for b in batches]).tolist()
            == columns[name].tolist()
        )
    for i, name in enumerate(spec.get_numerical_feature_names()):
        assert (
            torch.cat([b.dense_features[:, i] for b in batches]).tolist() == columns[name].tolist()
        )


@pytest.fixture
def stored(tmp_path):
    spec = FeatureSpec.default(["x", "y", "z"], SIZES, base_directory=tmp_path)
    spec.to_yaml()
    return spec, write_generated(spec)


def test_every_real_spec_loads_and_its_data_round_trips(keyrow, real_data, tmp_path):
    paths = sorted((real_data / "dlrm-specs").glob("*.yaml"))
    assert len(paths) == 8
    for path in paths:
        (folder := tmp_path / path.stem).mkdir()
        FeatureSpec.from_yaml(path).to_yaml(folder / "feature_spec.yaml")
        spec = FeatureSpec.from_yaml(folder)
        assert spec.to_dict() == yaml.safe_load(path.read_text())
        written = write_generated(spec)
        if path.stem == "small_csv":
            assert keyrow("convert", folder, "--out", tmp_path / "converted")[0] == 0
            sizes, spec = (
                spec.get_categorical_sizes(),
                FeatureSpec.from_yaml(tmp_path / "converted"),
            )
            assert spec.get_categorical_sizes() == sizes
        for mapping, columns in written.items():
            assert_holds(ParametricDataset(spec, mapping, 10), spec, columns)


def test_the_writers_dtypes():
    sizes = dict(zip("abcdef", (126, 127, 32_766, 32_767, 2**31 - 2, 2**31 - 1), strict=True))
    features = FeatureSpec.default([], sizes).feature_spec
    assert [features[name]["dtype"][3:] for name in sizes] == ["8", "16", "16", "32", "32", "64"]


def test_batches_by_number_in_order_and_shuffled(stored):
    spec, written = stored
    dataset = ParametricDataset(spec, "train", 10)
    assert (len(dataset), len(dataset[-1].labels)) == (11, 3)
    assert_holds([dataset[i] for i in range(11)], spec, written["train"])
    assert_holds(pickle.loads(pickle.dumps(dataset)), spec, written["train"])
    with pytest.raises(IndexError):
        dataset[11]
    assert (
        len(list(ParametricDataset(spec, "train", 10, drop_last_batch=True, prefetch_depth=0)))
        == 10
    )

    def firsts(batches):
        return [int(batch.sparse_features["d"].values()[0]) for batch in batches]

    one, other = (
        ParametricDataset(spec, "train", 10, shuffle_batch_order=True, seed=4) for _ in range(2)
    )
    epochs = [firsts(one), firsts(one)]
    assert epochs == [firsts(other), firsts(other)]
    assert firsts(dataset) != epochs[0] != epochs[1]
    assert sorted(epochs[1]) == sorted(firsts(dataset))


def test_every_float16_and_other_spellings_of_dtypes(tmp_path):
    values = np.arange(2**16 - 1, dtype=np.uint16).view(np.float16)
    spec = FeatureSpec.default(["x"], {"a": 9}, mappings=["train"], base_directory=tmp_path)
    spec.feature_spec |= {"a": {"dtype": "torch.long", "cardinality": 9}, "label": {"dtype": "<u1"}}
    (tmp_path / "train").mkdir()
    for name, array in (
        ("numerical", values),
        ("cat_0", -np.arange(len(values))),
        ("label", np.full(len(values), 7, "u1")),
    ):
        array.tofile(tmp_path / f"train/{name}.bin")
    [batch] = ParametricDataset(spec, "train", 10**6)
    np.testing.assert_array_equal(batch.dense_features[:, 0], values.astype(np.float32))
    assert (batch.labels.unique().tolist(), int(batch.sparse_features.values()[-1])) == (
        [1],
        -65_534,
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s.pop("channel_spec"), "no section channel_spec"),
        (lambda s: s["channel_spec"]["label"].append("a"), "label must list one feature"),
        (lambda s: s["feature_spec"].pop("x"), "does not describe 'x'"),
        (lambda s: s["feature_spec"]["a"].update(cardinality=0), "cardinality of 'a' must be"),
        (lambda s: s["feature_spec"]["a"].update(dtype="int33"), "'a' has dtype 'int33'"),
        (
            lambda s: s["feature_spec"]["a"].update(dtype="float32"),
            "categorical features cannot be float32",
        ),
        (lambda s: s["source_spec"]["test"].pop(), "no chunk of 'test' holds 'e'"),
        (
            lambda s: s["source_spec"]["test"].append(s["source_spec"]["test"][2]),
            "'a' more than once",
        ),
        (
            lambda s: s["source_spec"]["test"][0]["features"].reverse(),
            "in the order of their channel",
        ),
        (
            lambda s: s["source_spec"]["test"][1]["files"].append("x"),
            "chunk 2 of 'test' must name exactly one",
        ),
    ],
)
def test_a_bad_spec_is_explained(tmp_path, edit, message):
    edit(content := FeatureSpec.default(["x", "y"], SIZES).to_dict())
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(content))
    with pytest.raises(ValueError, match=f"s.yaml: .*{message}"):
        FeatureSpec.from_yaml(tmp_path / "s.yaml")


def test_files_of_unequal_or_broken_length(stored, tmp_path):
    dataset = ParametricDataset(stored[0], "train", 10)
    for size, message in (
        (400, "cat_1.bin: has 100 rows, and .*label.bin has 103"),
        (399, "no whole number"),
    ):
        os.truncate(tmp_path / "train/cat_1.bin", size)
        with pytest.raises(ValueError, match=message):
            ParametricDataset(stored[0], "train", 10)
    with pytest.raises(ValueError, match="became shorter"):
        list(dataset)


@pytest.mark.parametrize(
    ("ranks", "embedding"),
    [(2, [[1, 2, 0], [3, 4]]), (3, [[4, 2], [3, 0], [1]]), (5, [[], [2, 0], [4], [3], [1]])],
)
def test_nvidias_placement(ranks, embedding):
    vectors = [len(embedding[0]) + 1, *map(len, embedding[1:])]
    mapping = kr.distributed.device_mapping([10, 50, 20, 40, 30], ranks)
    assert mapping == {"bottom_mlp": 0, "embedding": embedding, "vectors_per_gpu": vectors}
    assert kr.distributed.device_mapping([7, 7], 4)["embedding"] == [[0], [1], [], []]


@pytest.mark.parametrize("kind", ["parametric", "synthetic_gpu"])
def test_the_factory_on_five_ranks(stored, tmp_path, monkeypatch, kind):
    spec, written = stored
    flags = SimpleNamespace(
        dataset_type=kind,
        batch_size=10,
        test_batch_size=50,
        base_device="cpu",
        shuffle_batch_order=True,
        synthetic_dataset_num_entries=110,
    )

    def epoch(mapping):
        factory = kr.data.create_dataset_factory(flags, spec, mapping)
        train, test = factory.create_datasets()
        assert (len(train), len(test)) == (11, 3)
        batches = list(
            factory.create_data_loader(
                train, factory.create_collate_fn(), factory.create_sampler(train)
            )
        )
        links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
        opened = {os.path.basename(link) for link in links if link.startswith(str(tmp_path))}
        return [
            None if parts[0] is None else torch.cat(parts) for parts in zip(*batches, strict=True)
        ], opened

    (numbers, ids, labels), _ = epoch(None)
    assert (numbers.dtype, ids.dtype, labels.dtype) == (torch.float32, torch.int64, torch.float32)
    if kind == "parametric":
        assert sorted(ids[:, 3].tolist()) == sorted(written["train"]["d"]) != ids[:, 3].tolist()
    mapping = kr.distributed.device_mapping(spec.get_categorical_sizes(), 5)
    monkeypatch.setenv("WORLD_SIZE", "5")
    for rank, own in enumerate(mapping["embedding"]):
        monkeypatch.setenv("RANK", str(rank))
        parts, opened = epoch(mapping)
        torch.testing.assert_close(
            parts, [None if rank else numbers, ids[:, own] if own else None, labels], atol=0, rtol=0
        )
        files = {"label.bin", *([] if rank else ["numerical.bin"]), *(f"cat_{i}.bin" for i in own)}
        assert opened == (files if kind == "parametric" else set())
    with pytest.raises(ValueError, match="needs a device_mapping"):
        kr.data.create_dataset_factory(flags, spec)


def test_a_converted_log_holds_its_rows(keyrow, log, tmp_path):
    out = tmp_path / "data"
    for _ in range(2):
        assert figures(keyrow("convert", log, "--out", out, "--json"))["rows"] == {
            "train": 800,
            "test": 201,
        }
    [original], [stored] = (
        kr.data.ClickLog(log, 800, drop_last_batch=True),
        ParametricDataset(FeatureSpec.from_yaml(out), "train", 999),
    )
    assert torch.equal(stored.sparse_features.values(), original.sparse_features.values())
    assert torch.equal(stored.dense_features, original.dense_features.half().float())
    flags = "--model", "dlrm", "--shuffle-buffer", 1, "--batch-size", 30, "--ignore", "C3"
    assert figures(keyrow("train", out, *flags, "--json"))["steps"] == 27


def test_a_converted_log_trains_as_the_log_does(keyrow, log, tmp_path):
    # Without the numbers, which the data set holds in half precision.
    out, ignored = tmp_path / "data", ("--ignore", ",".join(f"I{i}" for i in range(1, 14)))
    figures(keyrow("convert", log, "--out", out, *ignored, "--json"))
    flags = "--model", "dlrm", "--json"  # A saved countnet has learnt its test rows.
    direct = figures(keyrow("train", log, "--out", tmp_path / "run", *ignored, *flags))
    stored = figures(keyrow("train", out, *flags))
    assert stored == direct
    assert figures(keyrow("eval", tmp_path / "run", out, "--json"))["auc"] == direct["auc"]


def test_small_indices_are_stored_as_nvidia_reads_them_and_a_failure_changes_nothing(
    keyrow, tmp_path
):
    log, out = tmp_path / "log.csv", tmp_path / "out"
    log.write_text(
        "label,user,item\n" + "".join(f"{i % 2},{i % 100},{i * 3}\n" for i in range(500))
    )
    assert keyrow("convert", log, "--out", out)[0] == 0
    features = yaml.safe_load((out / "feature_spec.yaml").read_text())["feature_spec"]
    assert features == {
        "user": {"dtype": "int8", "cardinality": 100},
        "item": {"dtype": "int16", "cardinality": 1498},
        "label": {"dtype": "bool"},
    }
    assert np.fromfile(out / "test/cat_1.bin", np.int16).tolist() == list(range(1200, 1500, 3))
    assert figures(keyrow("train", out, "--json"))["train_rows"] == 400

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    log.write_text(log.read_text() + "1,2|3,4\n")
    for message in ("'user' has bags of ids", "has files that `keyrow convert` did not write"):
        before = files()
        status, _, errors = keyrow("convert", log, "--out", out)
        assert (status, files()) == (2, before)
        assert message in errors
        (out / "notes").write_text("mine")


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ("1\n2\n", "has fewer rows than"),
        ("1\n-2\n3\n", r"line 2, column 1 (a): '-2' is not an index"),
        ("1\n20\n3\n", ""),
    ],
)
def test_csv_chunks_stand_side_by_side(keyrow, tmp_path, ids, message):
    chunks = [{"type": "csv", "features": own, "files": [own[0]]} for own in (["y", "x"], ["a"])]
    features = {"a": {"cardinality": "auto"}, "x": None, "y": {}}
    FeatureSpec(
        features,
        {"train": chunks},
        {"numerical": ["x"], "categorical": ["a"], "label": ["y"]},
        None,
        tmp_path,
    ).to_yaml()
    (tmp_path / "y").write_text("1,0.5\n0,\n1,300\n")
    (tmp_path / "a").write_text(ids)
    status, _, errors = keyrow("convert", tmp_path / "feature_spec.yaml", "--out", tmp_path / "out")
    assert (status, message in errors) == (2 if message else 0, True), errors
    if not message:
        spec = FeatureSpec.from_yaml(tmp_path / "out")
        assert spec.get_categorical_sizes() == [21]
        assert ParametricDataset(spec, "train", 3)[0].dense_features.tolist() == [[0.5], [0], [300]]


def test_a_run_on_unscaled_numbers_reads_a_log_unscaled(keyrow, tmp_path):
    spec = FeatureSpec.default(["n"], {"c": 9}, mappings=["train"], base_directory=tmp_path / "set")
    (tmp_path / "set/train").mkdir(parents=True)
    spec.to_yaml()
    rows = np.arange(50)
    columns = {"n": (rows * 3).astype("f2"), "label": rows > 25, "c": (rows % 9).astype("i1")}
    files = {c["features"][0]: tmp_path / "set" / c["files"][0] for c in spec.source_spec["train"]}
    for name, values in columns.items():
        values.tofile(files[name])
    (tmp_path / "log").write_text(
        "n,label,c\n" + "".join(f"{i * 3},{i > 25},{i % 9}\n" for i in rows)
    )
    figures(keyrow("train", tmp_path / "set", "--out", run := tmp_path / "run", "--json"))
    stored, logged = (
        figures(keyrow("eval", run, tmp_path / name, "--json")) for name in ("set", "log")
    )
    assert stored == logged

    np.where(rows == 7, np.nan, 1).astype("f2").tofile(files["n"])
    assert (
        "numerical.bin, row 8, column 1: nan is not a finite"
        in keyrow("train", tmp_path / "set")[2]
    )


def test_a_spec_that_is_nested_without_end_is_refused(tmp_path):
    (tmp_path / "feature_spec.yaml").write_text("[" * 200_000)
    with pytest.raises(ValueError, match=r"nested more than 64|nesting depth"):  # By libyaml's age.
        kr.data.FeatureSpec.from_yaml(tmp_path)
