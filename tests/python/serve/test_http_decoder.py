"""The decoder of requests, without a server."""

import json
import random
import resource

import numpy as np
import pytest
from http_servers import binary_request, json_inputs, trained

import keyrow as kr
from keyrow._base import _core

pytestmark = pytest.mark.cpu_engine

REFUSALS = (kr.serving.InputError, _core.RequestTooLarge)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(tmp_path_factory)


@pytest.fixture(scope="module")
def served(model):
    return kr.serving.Model(model.export)


@pytest.fixture(scope="module")
def endpoint(served):
    totals = np.zeros(2 * len(served.columns), np.uint64)
    return _core.Endpoint(served._native.current(), "shop", totals)


def predict(endpoint, records, **options):
    reply = endpoint.predict(json.dumps(records, **options).encode())[0]
    return np.float32(json.loads(reply)["predictions"])


def infer(endpoint, inputs, **members):
    reply = endpoint.infer(json.dumps({"inputs": inputs, **members}).encode())[0]
    return np.float32(json.loads(reply)["outputs"][0]["data"])


def changed(inputs, column, **members):
    return [tensor | members if tensor["name"] == column else tensor for tensor in inputs]


def test_records_are_read_as_python_reads_them(endpoint, served, model):
    first = model.records[0]
    records = [
        *model.records,
        dict(reversed(first.items())),
        dict.fromkeys(first),
        first | {"price": float("nan"), "tags": [], "other": {"a": [[{"b": None}], 1e5]}},
        first | {"price": "9.5", "tags": "a|b", "user": str(first["user"]), "shop": 3.0},
        first | {"price": 10**30, "item": -(2**63), "user": 2**64 - 1, "tags": [1, None, "a"]},
    ]
    flat = [record | {"place.city": (record["place"] or {}).get("city")} for record in records]
    expected = served.predict([{k: v for k, v in r.items() if k != "place"} for r in flat])
    for options in ({}, {"ensure_ascii": False, "indent": "\t"}):
        np.testing.assert_array_equal(predict(endpoint, records, **options), expected)
    wrapped = first | {"item": {"$numberLong": str(first["item"])}}
    assert predict(endpoint, [wrapped]) == expected[0]
    assert endpoint.predict(b"\xef\xbb\xbf [ ] ")[0] == b'{"predictions":[]}'


@pytest.mark.parametrize("column", ["user", "item"])
def test_ids_that_are_one_double_stay_apart(endpoint, model, column):
    records = [model.records[0] | {column: model.records[0][column] ^ bit} for bit in (0, 1)]
    assert float(records[0][column]) == float(records[1][column])
    scores = predict(endpoint, records)
    assert scores[0] != scores[1]
    for datatype in ("BYTES", "UINT64"):
        inputs = changed(json_inputs(records), column, datatype=datatype)
        np.testing.assert_array_equal(infer(endpoint, inputs), scores)


def test_every_form_of_a_tensor_gives_the_same_scores(endpoint, model):
    inputs, rows = json_inputs(model.records), len(model.records)
    expected = predict(endpoint, model.records)
    whole = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
    real = ["FP16", "BF16", "FP32", "FP64"]
    in_columns = [
        t | {"shape": [rows, 1], "data": [[x] for x in t["data"]]} if len(t["shape"]) == 1 else t
        for t in inputs
    ]
    tags = [record["tags"] for record in model.records]
    for form in (
        *(changed(inputs, "shop", datatype=datatype) for datatype in (*whole, *real, "BYTES")),
        *(changed(inputs, "price", datatype=datatype) for datatype in real),
        in_columns,
        [t | {"data": np.array(t["data"], object).ravel().tolist()} for t in in_columns],
        [dict(reversed(tensor.items())) for tensor in reversed(inputs)],
        [{"name": "label", "shape": [1], "datatype": "INT8", "data": [1]}, *inputs],
        changed(inputs, "tags", shape=[rows], data=[",".join(bag) for bag in tags]),
        changed(inputs, "tags", shape=[rows, 3], data=[[*bag, ""] for bag in tags]),
    ):
        np.testing.assert_array_equal(infer(endpoint, form, id=None, outputs=None), expected)
        request = binary_request(form, parameters={"binary_data_output": True})
        reply, count, length = endpoint.infer(*request)
        assert (
            json.loads(reply[:length])["outputs"][0]["parameters"]["binary_data_size"] == 4 * count
        )
        np.testing.assert_array_equal(np.frombuffer(reply[length:], "<f4"), expected)


def test_bags_may_be_ragged_or_empty_and_requests_too(endpoint, model):
    records = [model.records[0] | {"tags": tags} for tags in ([], ["a"], ["b", "c", "d"])]
    expected, inputs = predict(endpoint, records), json_inputs(model.records[:1] * 3)
    ragged = changed(inputs, "tags", shape=[3], data=[record["tags"] for record in records])
    np.testing.assert_array_equal(infer(endpoint, ragged), expected)
    assert set(infer(endpoint, changed(inputs, "tags", shape=[3, 0], data=[]))) == {expected[0]}
    assert infer(endpoint, [t | {"shape": [0], "data": []} for t in inputs]).size == 0


def test_an_item_of_a_bag_stays_whole_at_any_width(endpoint, model):
    records = [model.records[0] | {"tags": [tag]} for tag in ("a,b", "[a]", "")]
    expected, inputs = predict(endpoint, records), json_inputs(records)
    assert expected[0] != predict(endpoint, [model.records[0] | {"tags": "a,b"}])[0]
    for form in (inputs, changed(inputs, "tags", data=["a,b", "[a]", ""])):
        np.testing.assert_array_equal(infer(endpoint, form), expected)
        reply = json.loads(endpoint.infer(*binary_request(form))[0])
        np.testing.assert_array_equal(np.float32(reply["outputs"][0]["data"]), expected)


def test_an_error_in_records_names_the_field(endpoint, model):
    good = model.records[0]
    for name, value in (
        ("price", "dear"),
        ("price", float("inf")),
        ("price", [1, 2]),
        ("user", {"a": 1}),
        ("item", 2.0**62),
        ("tags", [["a"]]),
        ("tags", [{}]),
        ("vector", [1, 2]),
        ("shop", "\ud800"),
    ):
        with pytest.raises(kr.serving.InputError, match=f"'{name}'.* 1") as refusal:
            predict(endpoint, [good, good | {name: value}])
        assert (refusal.value.field, refusal.value.record) == (name, 1)
    for pattern, records in (
        ("'place.city'.*absent", [good | {"place": None}, good | {"place": {}}]),
        ("'user'.*twice", [good | {"USER": 1}]),
        ("list of records", good),
        ("index 1.*object", [good, 5]),
    ):
        with pytest.raises(kr.serving.InputError, match=pattern):
            predict(endpoint, records)


def test_an_error_in_tensors_names_the_field(endpoint, model):
    inputs = json_inputs(model.records[:2])
    for name, word, members in (
        ("item", "shape", {"shape": [3]}),
        ("item", "shape", {"shape": [-2]}),
        ("item", "shape", {"shape": [2.0]}),
        ("item", "shape", {"shape": [1, 2]}),
        ("item", "shape", {"shape": [2, 1, 1]}),
        ("item", "shape", {"shape": None}),
        ("item", "rows", {"shape": [1], "data": [1]}),
        ("item", "datatype", {"datatype": "INT128"}),
        ("item", "datatype", {"data": [1.5, 2]}),
        ("price", "datatype", {"data": ["1", "2"]}),
        ("price", "data", {"data": None}),
        ("price", "data", {"data": 5}),
        ("price", "binary_data_size", {"parameters": {"binary_data_size": 16}}),
        ("price", "nested", {"data": [[1], [2]]}),
        ("vector", "nested", {"data": [[1, 2], [3, 4, 5, 6]]}),
        ("vector", "3", {"shape": [2, 2], "data": [1, 2, 3, 4]}),
    ):
        with pytest.raises(kr.serving.InputError, match=f"'{name}'.*{word}"):
            infer(endpoint, changed(inputs, name, **members))
    region = {"shared_memory_region": "a"}
    for pattern, tensors, members in (
        ("'user'.*absent", inputs[1:], {}),
        ("'user'.*twice", inputs + inputs[:1], {}),
        (r"inputs\[0\].*name", [{}], {}),
        ("'inputs'", None, {}),
        ("'id'", inputs, {"id": 7}),
        ("'score'.*probability", inputs, {"outputs": [{"name": "score"}]}),
        ("shared_memory_region", changed(inputs, "user", parameters=region), {}),
    ):
        with pytest.raises(kr.serving.InputError, match=pattern):
            infer(endpoint, tensors, **members)


def test_a_shape_that_lies_allocates_nothing(endpoint, model):
    inputs = json_inputs(model.records[:1])
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for shape in ([1, 9_000_000], [90_000, 100], [2**32, 2**32], [1, 2**63], [0, 10**30], [10**9]):
        lying = changed(inputs, "tags", shape=shape)
        for request in (binary_request(lying), [json.dumps({"inputs": lying}).encode()]):
            with pytest.raises(REFUSALS):
                endpoint.infer(*request)
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 50


def test_the_limits_on_rows_values_and_nesting(endpoint, model):
    def nested(levels):
        return [model.records[0] | {"other": json.loads("[" * (levels - 2) + "]" * (levels - 2))}]

    assert len(predict(endpoint, nested(32))) == 1
    with pytest.raises(kr.serving.InputError, match=r"'other'.*32 levels"):
        predict(endpoint, nested(33))
    for opening in (b"[", b'{"a":'):
        for read, start in ((endpoint.predict, b'[{"a":'), (endpoint.infer, b'{"a":')):
            with pytest.raises(kr.serving.InputError, match="32 levels"):
                read(start + opening * 10**6)

    empty = json.dumps(dict.fromkeys(model.records[0])).encode()
    assert endpoint.predict(b"[%s]" % b",".join([empty] * 100_000))[1] == 100_000
    with pytest.raises(_core.RequestTooLarge, match="100000 rows"):
        endpoint.predict(b"[%s]" % b",".join([empty] * 100_001))
    tensor = {"name": "tags", "shape": [1, 10**7 + 1], "datatype": "INT8", "data": []}
    with pytest.raises(_core.RequestTooLarge, match="10000000 values"):
        infer(endpoint, [tensor])
    tensor = {"name": "tags", "shape": [11, 10**6], "datatype": "INT8"}
    head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": 11 * 10**6}}]})
    with pytest.raises(_core.RequestTooLarge, match="10000000 values"):
        endpoint.infer(head.encode() + bytes(11 * 10**6), len(head))


TOKENS = [
    *(bytes([c]) for c in b'[]{}",:\\-.e019 \0\xff\xc3'),
    *b"null true NaN -Infinity 1e999 4294967296 \\ud83d \\u0000 [] {} [[ ]]".split(),
    *(b"9" * 25, b"\xff\xff\xff\x7f"),
]
VALUES = [None, True, -1, 0, 1, 2, 2**64, 0.5, 1e300, "", "BYTES", "tags", [], [[]], [2, 0], {}]


def mutated_bytes(body, draw):
    for _ in range(draw.choice((1, 1, 2, 5))):
        at, other = draw.randrange(len(body) + 1), draw.randrange(len(body) + 1)
        piece = draw.choice((b"", draw.choice(TOKENS), body[other : other + draw.randrange(30)]))
        body = body[:at] + piece + body[at + draw.choice((0, 1, len(piece), 8)) :]
    return body


def mutated_value(value, draw):
    if not isinstance(value, list | dict) or not value or draw.random() < 0.1:
        return draw.choice(VALUES)
    place = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value = value.copy()
    value[place] = mutated_value(value[place], draw)
    return value


def test_fuzzed_requests_are_scored_or_refused(endpoint, model):
    """Python's parser is the oracle: what is scored is JSON, and scores as Python rewrites it."""
    draw, records = random.Random(0), model.records[:2]
    request = {"id": "a", "inputs": json_inputs(records), "outputs": [{"name": "probability"}]}
    binary, length = binary_request(json_inputs(records))
    head, tail = json.loads(binary[:length]), binary[length:]
    scored, messages = 0, set()
    for _ in range(6000):
        for read, value, rest in (
            (endpoint.predict, records, b""),
            (endpoint.infer, request, b""),
            (endpoint.infer, head, tail),
        ):
            way = draw.randrange(3 if rest else 2)
            text = json.dumps(mutated_value(value, draw) if way == 0 else value).encode()
            text = mutated_bytes(text, draw) if way == 1 else text
            rest = mutated_bytes(rest, draw) if way == 2 else rest
            try:
                reply, rows, _ = read(text + rest, len(text)) if rest else read(text)
            except REFUSALS as error:
                messages.add(str(error))
                continue
            scored += 1
            text = json.dumps(json.loads(text)).encode()
            assert (read(text + rest, len(text)) if rest else read(text))[0] == reply
            reply = json.loads(reply)
            scores = reply["outputs"][0]["data"] if "outputs" in reply else reply["predictions"]
            assert len(scores) == rows
            assert all(0 <= score <= 1 for score in scores)
    assert scored > 1000
    assert len(messages) > 1000
    assert all(m.startswith("field '") and m.isprintable() and len(m) < 500 for m in messages)
