"""KServe v2, through Triton's unmodified client."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import (
    DENOISER,
    add_model,
    assert_close,
    assert_refused,
    classifier,
    identity,
    model,
    noise,
    onnxruntime_result,
    serve,
    tensor,
)
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

TYPES = {
    "float": np.float32,
    "float16": np.float16,
    "int64": np.int64,
    "int32": np.int32,
    "int8": np.int8,
    "uint8": np.uint8,
    "bool": np.bool_,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    labels = "".join(f"kind: {i}\n" for i in range(10))
    add_model(repository, "net", classifier("n, 3, h, w"), version=3, labels_txt=labels)
    add_model(repository, "fixed", classifier("1, 3, 8, 8"))
    add_model(repository, "denoise", DENOISER)
    two = """(float[n, 2] a, float[n, 2] b) => (float[n, 2] sum, bool[n, 2] less) {
        sum = Add(a, b) less = Less(a, b) }"""
    add_model(repository, "two", model(two))
    grow = "(uint8[1] x, int64[1] size) => (uint8[m] y) { y = Expand(x, size) }"
    add_model(repository, "grow", model(grow))
    for element in TYPES:
        add_model(repository, element, identity("n", element))
    with serve(repository, "--device-memory-limit", "4GiB") as running:
        yield running


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.url) as opened:
        yield opened


def test_liveness_readiness_and_server_metadata(server):
    client = server.client
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("net") and client.is_model_ready("net", "3")
    assert not client.is_model_ready("net", "1") and not client.is_model_ready("absent")
    assert "classification" in client.get_server_metadata().extensions


def test_grpc_health_and_reflection(channel):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == reply.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "inference.GRPCInferenceService" in database.get_services()
    assert database.FindFileContainingSymbol("inference.ModelInferRequest").package == "inference"


def test_metadata_and_config_of_a_model_without_a_config(server):
    metadata = server.client.get_model_metadata("net")
    assert list(metadata.versions) == ["3"]
    tensors = [(t.name, t.datatype, list(t.shape)) for t in [*metadata.inputs, *metadata.outputs]]
    assert tensors == [("x", "FP32", [-1, 3, -1, -1]), ("y", "FP32", [-1, 10])]
    config = server.client.get_model_config("net").config
    assert config.max_batch_size > 0
    assert (list(config.input[0].dims), list(config.output[0].dims)) == ([3, -1, -1], [10])
    assert config.input[0].format == model_config_pb2.ModelInput.FORMAT_NCHW
    assert config.input[0].data_type == model_config_pb2.TYPE_FP32
    fixed = server.client.get_model_config("fixed").config
    assert (fixed.max_batch_size, list(fixed.input[0].dims)) == (0, [1, 3, 8, 8])


@pytest.mark.parametrize("shape", [(1, 3, 64, 48), (3, 3, 17, 5), (1, 3, 1, 1)])
def test_a_trained_model_matches_onnxruntime_at_any_shape(server, shape):
    x = noise(*shape)
    reply = server.client.infer("denoise", [tensor("noisy", x)], request_id="mine")
    assert_close(reply.as_numpy("clean"), onnxruntime_result(DENOISER, noisy=x))
    assert (reply.get_response().id, reply.get_response().model_version) == ("mine", "1")


@pytest.mark.parametrize("element", TYPES)
def test_every_type_travels_both_ways(server, element):
    for x in (np.array([0, 1, 100]), np.array([])):
        sent = x.astype(TYPES[element])
        np.testing.assert_array_equal(server.infer(element, sent), sent, strict=True)


def test_several_inputs_and_chosen_outputs(server):
    a, b = noise(3, 2), noise(3, 2, seed=1)
    inputs = [tensor("b", b), tensor("a", a)]
    reply = server.client.infer("two", inputs)
    np.testing.assert_array_equal(reply.as_numpy("sum"), a + b)
    np.testing.assert_array_equal(reply.as_numpy("less"), a < b)
    only = server.client.infer("two", inputs, outputs=[triton.InferRequestedOutput("less")])
    assert [output.name for output in only.get_response().outputs] == ["less"]
    assert_refused(lambda: server.client.infer("two", inputs[:1]), "INVALID_ARGUMENT", "'a'")
    uneven = [tensor("a", a), tensor("b", b[:1])]
    assert_refused(lambda: server.client.infer("two", uneven), "INVALID_ARGUMENT", "batch")


def test_classification_has_tritons_form(server):
    def top(name, x, count):
        wanted = [triton.InferRequestedOutput("y", class_count=count)]
        return server.client.infer(name, [tensor("x", x)], outputs=wanted).as_numpy("y")

    x = noise(2, 3, 8, 8)
    for entries, scores in zip(top("net", x, 3), server.infer("net", x), strict=True):
        best = np.argsort(-scores)[:3]
        assert [entry.decode() for entry in entries] == [
            f"{scores[i]:f}:{i}:kind: {i}" for i in best
        ]
    unbatched = top("fixed", x[:1], 99)
    assert unbatched.shape == (10,) and unbatched[0].count(b":") == 1


def test_typed_contents_and_output_parameters(channel):
    stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
    request = service_pb2.ModelInferRequest(model_name="float")
    request.inputs.add(name="x", datatype="FP32", shape=[2]).contents.fp32_contents.extend([1, 3])
    assert stub.ModelInfer(request).raw_output_contents == [np.float32([1, 3]).tobytes()]
    request.outputs.add(name="y").parameters["threshold"].double_param = 2
    assert stub.ModelInfer(request).raw_output_contents == [b"\x00\x01"]
    request.outputs[0].parameters["treshold"].double_param = 2
    with pytest.raises(grpc.RpcError, match="'treshold' is not one of"):
        stub.ModelInfer(request)

    request = service_pb2.ModelInferRequest(model_name="int8")
    request.inputs.add(name="x", datatype="INT8", shape=[1]).contents.int_contents.append(300)
    with pytest.raises(grpc.RpcError, match="does not fit INT8"):
        stub.ModelInfer(request)
    request.raw_input_contents.append(b"\x01")
    with pytest.raises(grpc.RpcError, match="cannot be mixed"):
        stub.ModelInfer(request)


def reshaped(item, shape):
    item.set_shape(shape)
    return item


@pytest.mark.parametrize(
    ("name", "sent", "code", "phrases"),
    [
        ("absent", tensor("x", noise(1)), "NOT_FOUND", ["'absent'"]),
        ("net", tensor("pic\nture", noise(1)), "INVALID_ARGUMENT", ["'pic\\x0ature'", "'x'"]),
        ("net", tensor("x", noise(1, 4, 8, 8)), "INVALID_ARGUMENT", ["[-1,3,-1,-1]", "[1,4,8,8]"]),
        ("net", tensor("x", np.zeros((1, 3, 8, 8))), "INVALID_ARGUMENT", ["'net'", "FP32", "FP64"]),
        ("net", tensor("x", noise(1, 3, 2, 2)), "INVALID_ARGUMENT", ["Conv", "too small"]),
        ("float", reshaped(tensor("x", noise(2)), [3]), "INVALID_ARGUMENT", ["12 bytes", "8 came"]),
        ("float", reshaped(tensor("x", noise(1)), [-1]), "INVALID_ARGUMENT", ["negative"]),
        ("float", reshaped(tensor("x", noise(1)), [2**62]), "RESOURCE_EXHAUSTED", ["too many"]),
        ("float", tensor("x", b"file"), "INVALID_ARGUMENT", ["4 or 5 axes"]),
        (
            "net",
            reshaped(tensor("x", b"file"), [2]),
            "INVALID_ARGUMENT",
            ["element 1", "cut short"],
        ),
    ],
)
def test_a_bad_request_gets_its_status_and_the_server_carries_on(server, name, sent, code, phrases):
    assert_refused(lambda: server.client.infer(name, [sent]), code, *phrases)
    assert server.infer("net", noise(1, 3, 8, 8)).shape == (1, 10)


def test_unknown_versions_and_rpcs(server):
    assert_refused(lambda: server.client.get_model_metadata("net", "2"), "NOT_FOUND", "version 3")
    assert_refused(lambda: server.client.get_model_config("net", "-1"), "INVALID_ARGUMENT", "'-1'")
    assert_refused(server.client.get_log_settings, "UNIMPLEMENTED")


def test_messages_far_past_grpcs_default_limit(server):
    x = noise(16 << 20)
    np.testing.assert_array_equal(server.infer("float", x), x)
    compressed = server.client.infer("float", [tensor("x", x[:99])], compression_algorithm="gzip")
    np.testing.assert_array_equal(compressed.as_numpy("y"), x[:99])


@pytest.mark.parametrize(("size", "phrase"), [(2**31, "2 GiB"), (2**40, "--device-memory-limit")])
def test_a_result_that_is_too_large_is_refused(server, size, phrase):
    inputs = [tensor("x", np.uint8([1])), tensor("size", np.int64([size]))]
    assert_refused(lambda: server.client.infer("grow", inputs), "RESOURCE_EXHAUSTED", phrase)


def test_concurrent_clients_each_get_their_own_result(server):
    inputs = [noise(1, 3, 8 + i % 5, 9, seed=i) for i in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: server.infer("net", x), inputs))
    for x, y in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(y, server.infer("net", x))


def streamed(server, names, headers=None):
    replies = queue.Queue()
    with triton.InferenceServerClient(server.url) as client:
        client.start_stream(lambda result, error: replies.put(result or error), headers=headers)
        for i, name in enumerate(names):
            size = 1 if i % 2 else 100_000
            x = tensor("x", np.full(size, i, np.float32))
            client.async_stream_infer(name, [x], request_id=str(i))
    return list(replies.queue)


def test_a_stream_keeps_its_order_and_outlives_an_error(server):
    replies = streamed(server, ["float"] * 20 + ["absent"] + ["float"] * 20)
    assert "'absent'" in replies.pop(20).message()
    wanted = [*range(20), *range(21, 41)]
    assert [int(reply.get_response().id) for reply in replies] == wanted
    assert [reply.as_numpy("y")[0] for reply in replies] == wanted


def test_a_stream_can_ask_to_be_closed_by_an_error(server):
    first, error = streamed(server, ["float", "absent"], {"triton_grpc_error": "true"})
    assert first.as_numpy("y")[0] == 0
    assert isinstance(error, InferenceServerException) and error.status() == "StatusCode.NOT_FOUND"


def test_streams_dropped_midway_leave_the_server_serving(server):
    x = tensor("noisy", noise(1, 3, 128, 128))
    for _ in range(10):
        with triton.InferenceServerClient(server.url) as client:
            replies = queue.Queue()
            client.start_stream(lambda result, error, replies=replies: replies.put(result))
            for _ in range(30):
                client.async_stream_infer("denoise", [x])
            assert replies.get(timeout=60) is not None
            client.stop_stream(cancel_requests=True)
    assert server.infer("float", noise(1)) == noise(1)
