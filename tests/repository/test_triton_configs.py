"""What each part of a config.pbtxt does to a model."""

import numpy as np
import pytest
import tritonclient.grpc as triton
from google.protobuf import descriptor_pool
from grpc import insecure_channel
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import (
    add_model,
    assert_close,
    assert_refused,
    classifier,
    model,
    noise,
    onnxruntime_result,
    serve,
    tensor,
    times,
)
from tritonclient.grpc.model_config_pb2 import ModelConfig

THREE = model(
    """(float[n, 2] x, float[n, 2] z) => (float[n, 2] a, float[n, 2] b, float[n, 2] c) {
      a = Add(x, z) b = Sub(x, z) c = Mul(x, z)
    }"""
)
WITH_FEATURES = model(
    """(float[n, 3] x) => (float[n, 3] y, float[n, 6] features) {
      y = Identity(x) features = Concat<axis=1>(x, x)
    }"""
)
NAMES = "{'names': {0: 'cat'}}"
MODELS = {
    "chosen": (THREE, 'input [{name: "z"}, {name: "x"}] output [{name: "c"}, {name: "a"}]'),
    "twice": (THREE, 'output [{name: "c"}, {name: "c"}]'),
    "only_output": (classifier(), 'output { name: "y" data_type: TYPE_FP32 dims: [10] }'),
    "only_input": (classifier(), 'input { name: "x" dims: [3, 8, 8] }'),
    "whole_output": (classifier(), 'output { name: "y" dims: [-1, 10] }'),
    "parameters": (
        times(2),
        f'parameters {{ key: "metadata" value {{ string_value: "{NAMES}" }} }}',
    ),
}
WITHOUT_EFFECT = {
    "dynamic_batching.preserve_ordering": "dynamic_batching { preserve_ordering: true }",
    "dynamic_batching.default_queue_policy.timeout_action": (
        "dynamic_batching { default_queue_policy { timeout_action: DELAY } }"
    ),
    "model_warmup.count": """model_warmup [
        { count: 3 inputs { key: "x" value { dims: [1] } } },
        { count: 4 inputs { key: "x" value { dims: [2] } } }]""",
    "input.optional": 'input { name: "x" optional: true }',
    "response_cache": "response_cache { enable: true }",
}
REFUSED = {
    "model_repository_agents": 'model_repository_agents { agents { name: "checksum" } }',
    "batch_input": 'batch_input { target_name: "x" }',
    "batch_output": 'batch_output { target_name: "y" }',
    "input.is_non_linear_format_io": 'input { name: "x" is_non_linear_format_io: true }',
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (source, config) in MODELS.items():
        add_model(folder, name, source, config_pbtxt=config)
    for name, config in (WITHOUT_EFFECT | REFUSED).items():
        for version in (1, 2):
            add_model(
                folder, name, times(2), version, config_pbtxt=config + " version_policy { all {} }"
            )
    add_model(folder, "background", WITH_FEATURES, labels_txt="background\na\nb\nc\n")
    add_model(folder, "labelled", WITH_FEATURES, labels_txt="a\nb\nc\n")
    add_model(folder, "short", WITH_FEATURES, labels_txt="a\nb\n")
    with serve(folder) as running:
        yield running


def names(tensors):
    return [each.name for each in tensors]


def test_the_config_chooses_the_outputs_and_the_order(server):
    inputs = [tensor("x", np.float32([[5, 7]])), tensor("z", np.float32([[2, 3]]))]
    reply = server.client.infer("chosen", inputs)
    metadata = server.client.get_model_metadata("chosen")
    config = server.client.get_model_config("chosen").config
    for outputs in (reply.get_response().outputs, metadata.outputs, config.output):
        assert names(outputs) == ["c", "a"]
    assert names(metadata.inputs) == names(config.input) == ["z", "x"]
    assert [reply.as_numpy(name).tolist() for name in "ca"] == [[[10, 21]], [[7, 10]]]
    hidden = [triton.InferRequestedOutput("b")]
    assert_refused(
        lambda: server.client.infer("chosen", inputs, outputs=hidden), "INVALID_ARGUMENT", "'b'"
    )
    assert "listed twice" in server.index()["twice"].reason


@pytest.mark.parametrize(
    ("name", "dims"), [("only_output", [10]), ("only_input", [10]), ("whole_output", [-1, 10])]
)
def test_max_batch_size_is_completed_from_the_model(server, name, dims):
    x = noise(2, 3, 8, 8)
    assert_close(server.infer(name, x), onnxruntime_result(classifier(), x=x))
    config = server.client.get_model_config(name).config
    assert list(config.output[0].dims) == dims and (config.max_batch_size > 0) == (len(dims) == 1)


def test_parameters_reach_the_client(server):
    config = server.client.get_model_config("parameters", as_json=True)["config"]
    assert config["parameters"] == {"metadata": {"string_value": NAMES}}


@pytest.mark.parametrize("field", WITHOUT_EFFECT)
def test_a_field_without_effect_is_logged_once(server, field):
    assert server.infer(field, np.float32([3])) == 6
    assert server.log().count(f"config.pbtxt: {field} has no effect") == 1


@pytest.mark.parametrize("field", REFUSED)
def test_a_field_that_would_change_results_is_refused(server, field):
    assert f"{field} is not supported; remove it" in server.index()[field].reason


def test_every_field_of_tritons_schema_is_known(server):
    """The two that are refused whatever they hold are not looked into."""

    def paths(message, above=()):
        for field in message.fields:
            yield (*above, field.name)
            inner = field.message_type
            is_refused = field.name in ("sequence_batching", "ensemble_scheduling")
            if inner and not is_refused and field.name not in above:
                yield from paths(inner, (*above, field.name))

    with insecure_channel(server.url) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        ours = set(paths(pool.FindMessageTypeByName("inference.ModelConfig")))
    assert not set(paths(ModelConfig.DESCRIPTOR)) - ours


def best(server, name, output):
    wanted = [triton.InferRequestedOutput(output, class_count=1)]
    reply = server.client.infer(name, [tensor("x", np.float32([[1, 3, 2]]))], outputs=wanted)
    return reply.as_numpy(output)[0, 0]


@pytest.mark.parametrize(("name", "count"), [("background", 4), ("short", 2)])
def test_labels_of_another_count_are_refused_and_scores_are_not(server, name, count):
    phrases = "3 classes", f"'labels.txt' has {count} labels"
    assert_refused(lambda: best(server, name, "y"), "INVALID_ARGUMENT", *phrases)
    assert server.infer(name, np.float32([[1, 3, 2]])).tolist() == [[1, 3, 2]]


def test_labels_name_only_the_output_that_they_suit(server):
    assert best(server, "labelled", "y") == b"3.000000:1:b"
    assert best(server, "labelled", "features") == b"3.000000:1"
