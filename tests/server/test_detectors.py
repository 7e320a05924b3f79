"""Models that end in a tail, whose results have as many rows as were found."""

import json

import numpy as np
import onnxruntime
import pytest
from harness import add_model, assert_close, assert_refused, command, model, noise, serve, tensor

DETECTOR = model(
    """(float[1, 3, h, w] x) => (float[found, 4] y, int64[found] classes, float[1, 7, a, b] heat) {
      heat = Conv<strides=[8,8]>(x, k) cells = Reshape(heat, flat)
      corners, logits = Split<axis=1>(cells, parts) boxes = Transpose<perm=[0,2,1]>(corners)
      scores = Sigmoid(logits) kept = NonMaxSuppression(boxes, scores, most, overlap, least)
      classes = Gather<axis=1>(kept, one) rows = Gather<axis=1>(kept, two)
      first = Gather(boxes, zero) y = Gather(first, rows)
    }""",
    k=noise(7, 3, 8, 8) / 14,
    flat=[1, 7, -1],
    parts=[4, 3],
    most=[30],
    overlap=np.float32([0.3]),
    least=np.float32([0.8]),
    zero=0,
    one=1,
    two=2,
)
NAMES = ("y", "classes", "heat")


def wanted(x):
    return onnxruntime.InferenceSession(DETECTOR.SerializeToString()).run(NAMES, {"x": x})


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detectors")
    add_model(folder, "net", DETECTOR)
    return folder


@pytest.mark.parametrize("flags", [(), ("--devices", "cpu:0,cpu:1", "--shard-min-pixels", 1)])
def test_each_request_gets_its_own_number_of_boxes(repository, flags):
    with serve(repository, *flags) as server:
        outputs = server.client.get_model_metadata("net").outputs
        assert [output.shape for output in outputs] == [[-1, -1], [-1], [1, 7, -1, -1]]
        counts = set()
        for seed in range(4):
            x = noise(1, 3, 96, 128, seed=seed)
            reply = server.client.infer("net", [tensor("x", x)])
            for name, want in zip(NAMES, wanted(x), strict=True):
                assert_close(reply.as_numpy(name), want)
            counts.add(len(reply.as_numpy("y")))
        assert len(counts) > 1
        assert server.infer("net", np.zeros((1, 3, 96, 128), np.float32)).shape == (0, 4)
        assert server.metric("plan_cache_misses_total") == 1


def test_files_locally_and_through_a_server(repository, tmp_path):
    with serve(repository) as server:
        for x in (noise(1, 3, 200, 160), np.zeros((1, 3, 16, 16), np.float32)):
            np.save(tmp_path / "x.npy", x)
            for where in ([repository / "net"], ["net", "--url", server.url]):
                command("infer", where[0], tmp_path / "x.npy", "-o", tmp_path / "out", *where[1:])
                for name, want in zip(NAMES, wanted(x), strict=True):
                    got = np.load(tmp_path / "out" / f"x.{name}.npy")
                    np.testing.assert_allclose(got, want, atol=1e-4, strict=True)


def test_inspect_lists_the_tail(repository):
    report = json.loads(command("inspect", repository / "net", "--json").stdout)
    assert report["tail"] == ["NonMaxSuppression", "Gather", "Gather", "Gather"]
    assert report["outputs"][0]["shape"] == [-1, -1]


def test_a_failure_in_the_tail_spoils_only_its_request(tmp_path):
    source = model(
        "(int64[n, 1] x) => (float[n] y) { y = GatherND(table, x) }", table=np.float32([5, 7])
    )
    add_model(tmp_path, "net", source)
    with serve(tmp_path) as server:
        assert_refused(
            lambda: server.infer("net", np.int64([[2]])), "INVALID_ARGUMENT", "GatherND", "index 2"
        )
        assert server.infer("net", np.int64([[-1], [0]])).tolist() == [7, 5]
