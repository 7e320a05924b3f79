"""Detectors answer with named boxes in the picture's own pixels."""

import json

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from convserve_client import Client
from detectors import (
    LETTERBOX,
    assert_finds_both,
    detector,
    from_ultralytics,
    picture,
    rows,
    yolo,
    yolov5,
)
from harness import add_model, assert_refused, classifier, command, model, saved, serve, tensor
from PIL import Image

PNG = saved(picture(), "PNG")
LABELS = "red\nblue\n"
SEPARATE = detector(
    "float[n, 64] confidence, int64[n, 64] kind, float[n, 64, 4] place",
    "confidence = Squeeze(best, two) kind = Squeeze(which, two) place = Identity(corners)",
    two=[2],
)
# As torchvision's: one image without a batch, and as many rows as it found.
LISTS = detector(
    "float[k, 4] a, int64[k] b, float[k] d, float[k, 1, 1, 1] masks",
    """s = Reshape(best, all) is_found = Greater(s, half) k = Reshape(which, all)
    p = Squeeze(corners, axis0) a = Compress<axis=0>(p, is_found) b = Compress(k, is_found)
    d = Compress(s, is_found) masks = Unsqueeze(d, three)""",
    images="",
    all=[-1],
    half=np.float32(0.5),
    three=[1, 2, 3],
)
# As DETR's: fractions, and logits with a last one for no object.
QUERIES = detector(
    "float[n, 64, 3] logits, float[n, 64, 4] fractions",
    """s = Mul(scores, gain) nothing = Add(none, half) logits = Concat<axis=2>(s, nothing)
    fractions = Div(centres, side)""",
    gain=np.float32(10),
    half=np.float32(5),
    side=np.float32(64),
)
TENSORFLOW = detector(
    "float[n, 64, 4] a, float[n, 64, 1] b, float[n, 64, 1] d",
    "f = Div(corners, side) a = Gather<axis=2>(f, swap) b = Identity(class) d = Identity(best)",
    side=np.float32(64),
    swap=[1, 0, 3, 2],
)
CONFIGURED = {
    "yolo": (yolo(), "objects { layout: YOLO }"),
    "yolov5": (yolov5(), "objects { layout: YOLO }"),
    "with_masks": (yolo(", scores, centres"), "objects { class_count: 2 objectness: false }"),
    "rows": (rows(), "objects { layout: ROWS }"),
    "separate": (SEPARATE, "objects { layout: SEPARATE }"),
    "lists": (LISTS, "objects { layout: SEPARATE }"),
    "queries": (
        QUERIES,
        "activation: SOFTMAX"
        " objects { layout: SEPARATE box_format: CXCYWH normalized: true class_count: 2 }",
    ),
    "tensorflow": (
        TENSORFLOW,
        'objects { layout: SEPARATE boxes: "a" classes: "b" scores: "d" box_format: YXYX'
        " normalized: true }",
    ),
}
OLD_YOLOV5 = yolov5()
onnx.helper.set_model_props(OLD_YOLOV5, {"stride": "32", "names": "['red', 'blue']"})
EXPORTS = {
    "detect": from_ultralytics(yolo()),
    "segment": from_ultralytics(yolo(", scores, centres"), task="segment"),
    "end_to_end": from_ultralytics(rows(), end2end="True"),
    "v10": from_ultralytics(rows()),
    "v5": OLD_YOLOV5,
}


def fixed(boxes):
    """Always gives these rows of corners, a score and a class."""
    return model(
        """(float[1, 3, h, w] x) => (float[1, k, 6] y) {
          m = ReduceMax(x) z = Sub(m, m) s = Squeeze(z) y = Add(s, rows)
        }""",
        rows=np.float32([boxes]),
    )


CROWD = [
    [10, 10, 30, 30, 0.7, 0],
    [11, 10, 31, 30, 0.9, 0],
    [10, 10, 30, 30, 0.8, 1],
    [-9, 300, 20, 400, 0.6, 0],
    [700, 10, 800, 30, 0.95, 0],
    [0, 0, np.nan, 5, 0.95, 0],
    [0, 0, 5, 5, np.nan, 0],
    [0, 0, 5, 5, 0.2, 0],
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detectors")
    for name, (source, block) in CONFIGURED.items():
        config = f"{LETTERBOX} postprocess {{ {block} }}"
        add_model(folder, name, source, image_pbtxt=config, labels_txt=LABELS)
    for name, source in EXPORTS.items():
        add_model(folder, name, source)
    for name, settings in {"all": "", "few": "iou_threshold: 0.5 max_objects: 3"}.items():
        config = f"postprocess {{ objects {{ layout: ROWS {settings} }} }}"
        add_model(folder, name, fixed(CROWD), image_pbtxt=config)
    config = "postprocess { objects { layout: ROWS } }"
    add_model(folder, "unnamed_class", fixed(CROWD), image_pbtxt=config, labels_txt="only\n")
    stretch = "preprocess { resize { height: 64 width: 64 } }"
    add_model(folder, "stretched", EXPORTS["detect"], image_pbtxt=stretch)
    with serve(folder) as running:
        yield running


def objects(server, name, x, **parameters):
    wanted = [triton.InferRequestedOutput("objects")]
    reply = server.client.infer(name, [tensor("x", x)], outputs=wanted, parameters=parameters)
    return [json.loads(document)["objects"] for document in reply.as_numpy("objects")]


@pytest.mark.parametrize("name", [*CONFIGURED, *EXPORTS])
def test_every_kind_of_head_finds_the_squares(server, name):
    assert_finds_both(*objects(server, name, PNG))


def test_each_picture_of_a_batch_has_its_own_upright_pixels(server):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = saved(picture().transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)
    half = saved(picture().reduce(2), "PNG")
    found = objects(server, "yolo", [turned, half, saved(Image.new("RGB", (9, 7)), "PNG")])
    assert_finds_both(found[0])
    assert_finds_both([each | {"box": np.multiply(each["box"], 2)} for each in found[1]])
    assert found[2] == []


def test_a_tensors_boxes_are_in_its_own_pixels(server):
    x = np.zeros((3, 64, 64), np.float32)
    x[2, 8:16, 24:32] = 1
    for name, value in (("yolo", x[None]), ("lists", x)):
        found = {"index": 1, "label": "blue", "score": 1, "box": [24, 8, 32, 16]}
        assert objects(server, name, value) == [[found]]
    assert server.client.get_model_metadata("lists").inputs[0].shape == [3, 64, 64]


def test_thresholds_suppression_and_the_pictures_edges(server):
    def scores(name, **parameters):
        return [each["score"] for each in objects(server, name, PNG, **parameters)[0]]

    assert scores("all") == [0.9, 0.8, 0.7, 0.6]
    assert scores("all", threshold=0.1) == [0.9, 0.8, 0.7, 0.6, 0.2]
    assert scores("few", threshold=0.1) == [0.9, 0.8, 0.6]
    cut = {"index": 0, "label": None, "score": 0.6, "box": [0, 300, 20, 320]}
    assert objects(server, "all", PNG)[0][-1] == cut
    assert_refused(lambda: objects(server, "unnamed_class", PNG), "INVALID_ARGUMENT", "class 1")
    assert_refused(lambda: scores("all", encoding="png"), "INVALID_ARGUMENT", "encoding")


def test_what_a_request_that_names_no_outputs_gets(server):
    def outputs(name, x):
        return [(one.name, one.shape) for one in server.request(name, x).get_response().outputs]

    raw = [("y", [1, 6, 64])]
    assert outputs("yolo", PNG) == [("objects", [1])]
    assert outputs("yolo", np.zeros((1, 3, 64, 64), np.float32)) == raw
    assert outputs("detect", PNG) == raw
    assert [one.name for one in server.client.get_model_metadata("detect").outputs] == ["y"]


def test_an_export_is_letterboxed_unless_its_config_says_otherwise(server):
    def said(name):
        return server.request(name, PNG).get_response().parameters["preprocessing"].string_param

    assert "letterboxed to 64x64" in said("detect")
    assert "resized to 64x64" in said("stretched")


def test_the_python_client_gets_objects_alone_or_beside_tensors(server):
    with Client(server.url) as client:
        assert_finds_both(client.infer("detect", PNG, objects=True).objects)
        assert_finds_both(client.infer("yolo", PNG).objects)
        assert len(client.infer("detect", PNG, objects=True, threshold=0.8).objects) == 1
        both = client.infer("detect", PNG, {"y": None}, objects=True)
        assert_finds_both(both.objects)
        assert both.outputs["y"].shape == (1, 6, 64)


def run(folder, source, *flags, config=None, status=0):
    onnx.save(source, folder / "net.onnx")
    picture().save(folder / "in.png")
    if config:
        (folder / "config").write_text(config)
        flags = (*flags, "--image-config", folder / "config")
    return command("infer", folder / "net.onnx", folder / "in.png", *flags, status=status)


def test_class_names_are_read_as_python_wrote_them(tmp_path):
    names = ('it\'s "é" \\ 1: <b>', "猫\u200b\t")
    source = from_ultralytics(yolo(), names=repr({1: names[1], 0: names[0]}))
    assert_finds_both(json.loads(run(tmp_path, source, "--json").stdout)["objects"], names)


@pytest.mark.parametrize("names", ["{0: 'red", "{0: 'a', 7: 'b'}", "{0: 'a', 1: 'b', 2: 'c'}", ""])
def test_an_export_with_bad_metadata_still_gives_its_tensor(tmp_path, names):
    source = from_ultralytics(yolo(), names=names)
    assert "warning" in run(tmp_path, source, "-o", tmp_path / "y.npy").stderr


def test_an_exported_classifier_has_its_names_and_its_crop(tmp_path):
    source = from_ultralytics(classifier(classes=2), task="classify")
    result = run(tmp_path, source, "--json")
    assert {each["label"] for each in json.loads(result.stdout)["classes"]} == {"red", "blue"}
    assert "centre crop 8x8" in result.stderr


@pytest.mark.parametrize(
    ("source", "block", "phrase"),
    [
        (yolov5(), "objects {}", "set `objectness`"),
        (yolo(), "objects { class_count: 3 }", "3 class scores"),
        (classifier(), "objects {}", "3 axes"),
        (SEPARATE, "objects { layout: ROWS }", "`output: "),
        (TENSORFLOW, "objects { layout: SEPARATE }", "`scores: "),
        (yolo(), "objects { iou_threshold: 45 }", "from 0 to 1"),
        (yolo(), "objects {} argmax: true", "takes only `activation`"),
        (yolo(), "objects {} } postprocess { objects {}", "two postprocess blocks"),
        (yolov5(), "objects { layout: ROWS }", "as a class"),
    ],
    ids=range(9),
)
def test_a_config_that_does_not_suit_the_head_is_refused(tmp_path, source, block, phrase):
    assert phrase in run(tmp_path, source, config=f"postprocess {{ {block} }}", status=1).stderr
