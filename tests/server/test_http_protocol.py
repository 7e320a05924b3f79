"""KServe v2 over HTTP, through Triton's client and by hand."""

import gzip
import json
import zlib

import numpy as np
import pytest
import tritonclient.http as triton
from harness import add_model, classifier, identity, noise, onnxruntime_result, saved, serve, times
from PIL import Image
from tritonclient.utils import InferenceServerException, np_to_triton_dtype
from web import address, assert_error, call, connect, head, json_request, read_reply

X = noise(2, 3, 8, 8)
LABELS = [*"abcdefghi", "é:j"]
TYPES = {
    "float16": "float16",
    "float": "float32",
    "int64": "int64",
    "uint8": "uint8",
    "bool": "bool",
}
LENGTH = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    labels = "\n".join(LABELS)
    add_model(folder, "net", classifier(), config_pbtxt="max_batch_size: 4", labels_txt=labels)
    add_model(folder, "same", identity())
    add_model(folder, "two times", times(2), version=3)
    for element in TYPES:
        add_model(folder, element, identity("n", element))
    with serve(folder, "--model-control-mode", "explicit", "--load-model", "*") as running:
        yield running


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(address(server)) as opened:
        yield opened


def given(value, binary=True):
    item = triton.InferInput("x", list(value.shape), np_to_triton_dtype(value.dtype))
    return [item.set_data_from_numpy(value, binary_data=binary)]


@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
def test_every_encoding_gives_what_grpc_gives(server, client, coding, binary_in, binary_out):
    x = noise(1, 3, 90, 70)
    reply = client.infer(
        "same",
        given(x, binary_in),
        outputs=[triton.InferRequestedOutput("y", binary_data=binary_out)],
        request_id='é"7',
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    np.testing.assert_array_equal(reply.as_numpy("y"), server.infer("same", x), strict=True)
    assert reply.get_response()["id"] == 'é"7'
    assert ("data" in reply.get_output("y")) != binary_out


@pytest.mark.parametrize("element", TYPES)
def test_json_keeps_every_value_of_a_type(server, element):
    values = {
        "int64": [2**63 - 1, -(2**63), 2**53 + 1],
        "uint8": [0, 255],
        "bool": [True, False],
    }.get(element, [1, np.nan, np.inf, -np.inf, -0.0, 6e-8, 0.1])
    x = np.array(values, TYPES[element])
    # With the data before its type.
    item = {"data": x.tolist(), "name": "x", "shape": [x.size]}
    body = json.dumps({"inputs": [item | {"datatype": np_to_triton_dtype(x.dtype)}]})
    data = call(server, "POST", f"/v2/models/{element}/infer", data=body).json()["outputs"][0][
        "data"
    ]
    assert repr(data) == repr(x.tolist())


def test_classes_and_images(server, client):
    reply = client.infer("net", given(X), outputs=[triton.InferRequestedOutput("y", class_count=2)])
    best = onnxruntime_result(classifier(), x=X).argmax(1)
    assert [row[0].decode().split(":", 2)[2] for row in reply.as_numpy("y")] == [
        LABELS[i] for i in best
    ]
    file = saved(Image.new("RGB", (5, 4), (9, 99, 199)), "PNG")
    reply = client.infer("same", given(np.array([file], object)), parameters={"encoding": "png"})
    assert reply.as_numpy("y")[0] == server.infer("same", file, encoding="png")[0]
    as_json = json_request(np.zeros((1, 3, 2, 2)), parameters={"encoding": "png"})
    assert_error(call(server, "POST", "/v2/models/same/infer", json=as_json), 400, "binary_data")


def test_a_body_without_json_is_the_only_input(server):
    x = noise(5)
    path = "/v2/models/two%20times/versions/3/infer"
    reply = call(server, "POST", path, data=x.tobytes(), headers={LENGTH: "0"})
    assert reply.content[int(reply.headers[LENGTH]) :] == (2 * x).tobytes()
    refused = call(server, "POST", "/v2/models/same/infer", data=b"1234", headers={LENGTH: "0"})
    assert_error(refused, 400, "/predictions")


def test_metadata_and_statistics_have_what_tritons_tools_read(server, client):
    client.infer("net", given(X))
    assert (
        client.is_server_live() and client.is_server_ready() and client.is_model_ready("net", "1")
    )
    assert not client.is_model_ready("net", "2")
    assert call(server, "GET", "/v2/health/live").json() == {"live": True}
    assert "net" in call(server, "GET", "/v2/models").json()["models"]
    assert client.get_model_metadata("net")["inputs"][0]["shape"] == [-1, 3, 8, 8]
    assert client.get_model_config("net")["max_batch_size"] == 4
    assert client.get_model_config("net")["output"][0]["dims"] == [10]
    [statistics] = client.get_inference_statistics("net")["model_stats"]
    assert statistics["inference_count"] >= 2
    assert all(
        type(n) is int for each in statistics["inference_stats"].values() for n in each.values()
    )
    assert statistics["inference_stats"]["cache_miss"] == {"count": 0, "ns": 0}


def test_the_repository(client):
    client.unload_model("same")
    assert not client.is_model_ready("same")
    with pytest.raises(InferenceServerException, match="no config"):
        client.load_model("same", config="{}")
    client.load_model("same")
    assert {
        "name": "same",
        "version": "1",
        "state": "READY",
        "reason": "",
    } in client.get_model_repository_index()


def one_input(**changes):
    item = {"name": "x", "datatype": "UINT8", "shape": [2], "data": [1, 2]} | changes
    return json.dumps({"inputs": [item]})


BINARY = one_input(data=None, parameters={"binary_data_size": 2})


@pytest.mark.parametrize(
    ("body", "headers", "status", "phrase"),
    [
        ("", {}, 400, "not JSON"),
        ("[]", {}, 400, "object"),
        ("{}", {}, 400, "'inputs' is missing"),
        (one_input() + "{}", {}, 400, "not JSON"),
        ("[" * 101, {}, 400, "100 deep"),
        ("[" + "0," * 70000 + "0]", {}, 413, "65536 values"),
        (one_input(data=[1]), {}, 400, "needs 2 values"),
        (one_input(data=[1, 256]), {}, 400, "does not fit UINT8"),
        (one_input(data=[1, 1.5]), {}, 400, "does not fit UINT8"),
        (one_input(data=[1, None]), {}, 400, "null"),
        (one_input(data=[1, "2"]), {}, 400, "strings"),
        (one_input(data=0), {}, 400, "must be an array"),
        (one_input(data=None), {}, 400, "exactly one"),
        (one_input(shape=[-2]), {}, 400, "shape"),
        (one_input(shape=[2**40, 2**40]), {}, 413, ""),
        (one_input(datatype="UINT64"), {}, 400, "expected UINT8"),
        (BINARY + "1", {LENGTH: len(BINARY)}, 400, "ends before"),
        (BINARY + "123", {LENGTH: len(BINARY)}, 400, "goes on"),
        (BINARY, {LENGTH: 9999}, 400, LENGTH),
        (BINARY, {LENGTH: "-1"}, 400, LENGTH),
        ("{}", {"Content-Encoding": "br"}, 501, "gzip"),
        ("not gzip", {"Content-Encoding": "gzip"}, 400, "decompressed"),
        (gzip.compress(one_input().encode())[:-4], {"Content-Encoding": "gzip"}, 400, "cut short"),
    ],
    ids=range(23),
)
def test_a_bad_body_is_told_why(server, body, headers, status, phrase):
    headers = {name: str(value) for name, value in headers.items()}
    reply = call(server, "POST", "/v2/models/uint8/infer", data=body, headers=headers)
    assert_error(reply, status, phrase)


def test_refusals_count_in_the_models_metrics(server):
    before = server.metric("requests_total", model="bool", code="INVALID_ARGUMENT")
    call(server, "POST", "/v2/models/bool/infer", data="{")
    assert server.metric("requests_total", model="bool", code="INVALID_ARGUMENT") == before + 1


def test_wrong_routes(server):
    assert_error(call(server, "GET", "/v1/models"), 404, "/v1/models")
    assert_error(call(server, "POST", "/v2/models/other/infer", data=one_input()), 404, "other")
    assert_error(call(server, "GET", "/v2/models/net/infer"), 405, "POST")
    assert_error(call(server, "GET", "/v2/models/a%00b"), 400, "percent")
    assert_error(call(server, "GET", "/v2/logging"), 501)
    assert call(server, "HEAD", "/v2").content == b""


def test_bodies_may_come_in_any_pieces_and_one_after_another(server):
    packed = gzip.compress(b"\xef\xbb\xbf") + gzip.compress(one_input().encode())
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in packed) + b"0\r\nExtra: 1\r\n\r\n"
    first = head(
        "POST", "/v2/models/uint8/infer", Transfer_Encoding="chunked", Content_Encoding="gzip"
    )
    with connect(server) as connection:
        for _ in range(2):
            for byte in first + chunks:
                connection.sendall(bytes([byte]))
            assert read_reply(connection)[1]["outputs"][0]["data"] == [1, 2]
        connection.sendall(head("GET", "/v2/health/live") + head("GET", "/v2", Connection="close"))
        assert connection.makefile("rb").read().count(b"HTTP/1.1 200 OK") == 2


def test_the_clients_preferred_coding_is_used(server):
    def answer(accepted):
        headers = {"Accept-Encoding": accepted}
        return call(
            server, "POST", "/v2/models/uint8/infer", data=one_input(), headers=headers, stream=True
        )

    reply = answer("br, gzip;q=0.5, deflate;q=0.9")
    assert json.loads(zlib.decompress(reply.raw.read()))["model_name"] == "uint8"
    assert "Content-Encoding" not in answer("gzip;q=0").headers
