"""One file to /predictions, as curl and other clients send it."""

import gzip
import io
import json
import subprocess

import numpy as np
import pytest
from detectors import assert_finds_both, from_ultralytics, picture, yolo
from harness import add_model, classifier, identity, model, saved, serve, wait_until
from large_models import local_net, peak_mib, skip_if_sanitized
from PIL import Image
from web import assert_error, call, connect, head, read_reply

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
PNG = saved(Image.fromarray(PIXELS), "PNG")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    add_model(folder, "net", classifier(), labels_txt="\n".join("abcdefghij"))
    add_model(folder, "same", identity())
    add_model(folder, "segment", local_net(classes=6))
    add_model(folder, "find", from_ultralytics(yolo()))
    add_model(folder, "add", model("(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"))
    with serve(folder, "--device-memory-limit", "64MiB") as running:
        yield running


def pixels_of(data):
    return np.asarray(Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("how", ["-T in.png", "--data-binary @in.png", "-F data=@in.png", "-T -"])
def test_curl_gets_the_classes_that_grpc_gives(server, tmp_path, how):
    (tmp_path / "in.png").write_bytes(PNG)
    curl = ["curl", "-sSf", "--noproxy", "*", *how.split(), f"{server.http_url}/predictions/net"]
    classes = json.loads(subprocess.check_output(curl, cwd=tmp_path, input=PNG))["classes"]
    want = server.infer("net", PNG, classification=5).ravel()
    assert ["{score:.6f}:{index}:{label}".format(**each).encode() for each in classes] == list(want)


def test_a_detector_gives_objects(server):
    file = saved(picture(), "PNG")
    assert_finds_both(call(server, "PUT", "/predictions/find/1", data=file).json()["objects"])
    assert call(server, "PUT", "/predictions/find?threshold=1", data=file).json() == {"objects": []}
    described = {"output": "objects", "kind": "objects", "labels": ["red", "blue"]}
    assert call(server, "GET", "/predictions/find").json() == described


def test_a_segmenter_gives_its_mask(server):
    reply = call(server, "POST", "/predictions/segment", data=PNG)
    assert (reply.headers["Content-Type"], reply.headers["Convserve-Mask"]) == (
        "image/png",
        "1,1,0,0",
    )
    np.testing.assert_array_equal(
        pixels_of(reply.content), server.infer("segment", PNG, argmax=True)[0]
    )
    assert_error(call(server, "POST", "/predictions/segment?argmax=false", data=PNG), 400, "not 6")


def test_the_query_and_the_file_choose_the_picture(server):
    def answer(query, file=PNG, **options):
        return call(server, "POST", f"/predictions/same{query}", data=file, **options)

    packed = answer("", gzip.compress(PNG), headers={"Content-Encoding": "gzip"})
    np.testing.assert_array_equal(pixels_of(packed.content), PIXELS)
    np.testing.assert_array_equal(
        pixels_of(answer("?image_region=8%2C4,9,7").content), PIXELS[4:11, 8:17]
    )
    assert (
        answer("", saved(Image.fromarray(PIXELS), "TIFF")).headers["Content-Type"] == "image/tiff"
    )
    assert answer("?encoding=jpeg&quality=50").content[:2] == b"\xff\xd8"
    assert Image.open(io.BytesIO(answer("?argmax&palette").content)).mode == "P"


@pytest.mark.parametrize(
    ("path", "options", "status", "phrase"),
    [
        ("net", {}, 400, "empty"),
        ("net", {"data": b"no"}, 400, "input 'x'"),
        ("net", {"data": PNG[:900]}, 400, "input 'x'"),
        ("net?top=3", {"data": PNG}, 400, "'top'"),
        ("net?argmax=maybe", {"data": PNG}, 400, "bool"),
        ("net?output=z", {"data": PNG}, 400, "'z'"),
        ("net/2", {"data": PNG}, 404, "not 2"),
        ("add", {"data": PNG}, 400, "2 inputs"),
        ("net", {"files": {"a": PNG, "b": PNG}}, 400, "one field"),
        (
            "net",
            {
                "data": b"--b\r\n\r\n" + PNG,
                "headers": {"Content-Type": "multipart/form-data; boundary=b"},
            },
            400,
            "cut short",
        ),
        ("net", {"data": bytes(40 << 20)}, 400, "input 'x'"),
        ("other", {"data": bytes(40 << 20)}, 404, "other"),
    ],
    ids=range(12),
)
def test_a_refusal_reaches_even_a_client_that_is_still_sending(
    server, path, options, status, phrase
):
    assert_error(call(server, "POST", f"/predictions/{path}", **options), status, phrase)


def test_a_client_that_asks_first_need_not_send(server):
    with connect(
        server, head("PUT", "/predictions/none", Content_Length=10**12, Expect="100-continue")
    ) as connection:
        assert read_reply(connection)[0] == 404


@pytest.mark.parametrize("as_form", [False, True])
def test_a_large_file_is_never_held_even_if_nothing_is_read_until_it_has_gone(server, as_form):
    pixels = np.tile(PIXELS, (200, 120, 1))
    file = saved(Image.fromarray(pixels), "PNG", compress_level=0)
    before = peak_mib(server.process.pid)
    body = {"files": {"data": file}} if as_form else {"data": file}
    reply = call(server, "POST", "/predictions/same?argmax=true", **body)
    np.testing.assert_array_equal(pixels_of(reply.content), pixels.argmax(2))
    wait_until(lambda: server.metric("queue_bytes") == 0)
    skip_if_sanitized()
    assert peak_mib(server.process.pid) - before < len(file) / 2**20


def test_an_upload_that_is_dropped_leaves_nothing_behind(server):
    with connect(server, head("PUT", "/predictions/segment", Content_Length=10**6) + PNG[:999]):
        wait_until(lambda: server.metric("queue_bytes") > 0)
    wait_until(lambda: server.metric("requests_total", model="segment", code="CANCELLED") == 1)
    wait_until(lambda: server.metric("queue_bytes") == 0)
