"""What clients of a running server get."""

import gzip
import json
import subprocess
import zlib

import numpy as np
import pytest
from http_servers import (
    DATATYPES,
    JSON_LENGTH,
    binary_request,
    columns_of,
    json_inputs,
    serving,
    trained,
)

import keyrow as kr

pytestmark = pytest.mark.cpu_engine

INFER = "/v2/models/shop/infer"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(tmp_path_factory)


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    with serving(model.export, tmp_path_factory.mktemp("server")) as running:
        yield running


def assert_scores(scores, model):
    np.testing.assert_allclose(scores, model.scores, rtol=0, atol=1e-5)


def test_it_listens_on_loopback_and_describes_its_model(server, model):
    assert server.url == f"http://127.0.0.1:{server.address[1]}"
    assert server.get("/v2")[1]["extensions"] == ["binary_tensor_data"]
    version = kr.serving.Model(model.export).version
    for path in ("health/live", "health/ready", "models/shop/ready"):
        assert server.get(f"/v2/{path}")[0] == server.raw("HEAD", f"/v2/{path}")[0] == 200
    status, metadata = server.get("/v2/models/shop")
    assert (status, metadata["name"], metadata["versions"]) == (200, "shop", [version])
    assert server.get(f"/v2/models/shop/versions/{version}") == (200, metadata)
    assert metadata["outputs"] == [{"name": "probability", "datatype": "FP32", "shape": [-1]}]
    inputs = {
        tensor["name"]: (tensor["datatype"], tensor["shape"]) for tensor in metadata["inputs"]
    }
    assert inputs.keys() == columns_of(model.records).keys()
    assert [inputs[name] for name in ("user", "tags", "price", "vector")] == [
        ("BYTES", [-1]),
        ("BYTES", [-1, -1]),
        ("FP64", [-1]),
        ("FP64", [-1, 3]),
    ]


@pytest.mark.parametrize("flags", [(), ("--http2",), ("-H", "Transfer-Encoding: chunked")])
def test_curl_gets_the_scores_of_predict(server, model, flags):
    def curl(path, body):
        command = ["curl", "-sS", "--noproxy", "*", *flags, "-d", json.dumps(body)]
        return json.loads(subprocess.check_output([*command, server.url + path]))

    assert_scores(curl("/predict", model.records)["predictions"], model)
    reply = curl(INFER, {"id": 'é"7', "inputs": json_inputs(model.records)})
    assert (reply["model_name"], reply["id"]) == ("shop", 'é"7')
    assert reply["outputs"][0]["shape"] == [len(model.records)]
    assert_scores(reply["outputs"][0]["data"], model)


@pytest.mark.slow
def test_tritonclient_gets_the_scores_of_predict(server, model):
    import tritonclient.http as triton
    from tritonclient.utils import InferenceServerException, triton_to_np_dtype

    def inputs(**options):
        for name, values in columns_of(model.records).items():
            datatype = DATATYPES.get(name, "BYTES")
            array = np.array(values, triton_to_np_dtype(datatype))
            tensor = triton.InferInput(name, list(array.shape), datatype)
            yield tensor.set_data_from_numpy(array, **options)

    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert [client.is_model_ready(name) for name in ("shop", "other")] == [True, False]
        [version] = client.get_model_metadata("shop")["versions"]
        as_json = [triton.InferRequestedOutput("probability", binary_data=False)]
        for tensors, options in (
            (inputs(), {}),
            (inputs(), {"outputs": [triton.InferRequestedOutput("probability")]}),
            (inputs(), {"outputs": as_json, "model_version": version}),
            (inputs(binary_data=False), {"priority": 1, "timeout": 10**6}),
            (inputs(), {"request_compression_algorithm": "gzip"}),
            (inputs(), {"request_compression_algorithm": "deflate"}),
            (inputs(), {"response_compression_algorithm": "gzip"}),
        ):
            result = client.infer("shop", list(tensors), request_id="7", **options)
            assert_scores(result.as_numpy("probability"), model)
            assert result.get_response()["id"] == "7"
            assert ("data" in result.get_output("probability")) == (as_json in options.values())
        with pytest.raises(InferenceServerException, match="'user'"):
            client.infer("shop", list(inputs())[1:])


def test_a_large_request_gets_the_same_scores(server, model):
    status, reply = server.post("/predict", model.records * 100)
    assert status == 200
    for scores in np.reshape(reply["predictions"], (100, -1)):
        assert_scores(scores, model)


def test_what_is_refused_gets_a_short_error(server, model):
    records = json.dumps(model.records).encode()
    body, length = binary_request(json_inputs(model.records))
    zipped = {"Content-Encoding": "gzip"}
    for expected, word, method, path, *request in (
        (404, "/predict", "GET", "/" + "x" * 5000),
        (404, "only 'shop'", "POST", "/v2/models/%1b%ff" + "x" * 5000 + "/infer", b"{}"),
        (404, "version", "POST", "/v2/models/shop/versions/0/infer", b"{}"),
        (404, "route", "GET", "/v2/models/shop/../../../etc/passwd"),
        (404, "route", "POST", "/v2/repository/models/shop/load", b"{}"),
        (404, "route", "POST", "/v2/systemsharedmemory/region/a/register", b"{}"),
        (405, "POST", "GET", "/predict"),
        (405, "GET", "DELETE", "/v2/models/shop"),
        (400, "body", "POST", "/predict", b""),
        (
            400,
            "'price'",
            "POST",
            "/predict",
            json.dumps([model.records[0] | {"price": "x" * 9000}]),
        ),
        (400, JSON_LENGTH, "POST", INFER, body, {JSON_LENGTH: "-1"}),
        (400, JSON_LENGTH, "POST", INFER, body, {JSON_LENGTH: "9" * 5000}),
        (400, JSON_LENGTH, "POST", INFER, body, {JSON_LENGTH: len(body) + 1}),
        (400, "binary_data_size", "POST", INFER, body, {JSON_LENGTH: length - 1}),
        (400, JSON_LENGTH, "POST", INFER, body),
        (415, "gzip", "POST", "/predict", records, {"Content-Encoding": "br"}),
        (400, "Content-Encoding", "POST", "/predict", records, zipped),
        (400, "Content-Encoding", "POST", "/predict", gzip.compress(records)[:-1], zipped),
        (400, "Content-Encoding", "POST", "/predict", zlib.compress(records) + b"x", zipped),
    ):
        status, reply = server.raw(method, path, *request)
        assert status == expected, (path, reply)
        assert word in json.loads(reply)["error"]
        assert len(reply) < 300
        assert str(model.export.parent).encode() not in reply
    assert not any("xxx" in name for name in server.metrics())


def test_a_regression_has_the_output_prediction(tmp_path_factory, tmp_path):
    model = trained(tmp_path_factory, "--task", "regression")
    with serving(model.export, tmp_path, "--name", "größe 1") as server:
        request = {"inputs": json_inputs(model.records), "outputs": [{"name": "prediction"}]}
        status, reply = server.post("/v2/models/gr%C3%B6%C3%9Fe%201/infer", request)
    assert (status, reply["model_name"]) == (200, "größe 1")
    assert reply["outputs"][0]["name"] == "prediction"
    assert_scores(reply["outputs"][0]["data"], model)
