"""Detectors that find red and blue squares, with each kind of head."""

import numpy as np
import onnx
from harness import model
from PIL import Image

SIDE, CELL = 64, 8
# In a picture of 640x320, each is one cell of the letterbox.
RED, BLUE = [400, 80, 480, 160], [80, 160, 160, 240]
LETTERBOX = "preprocess { resize { height: 64 width: 64 letterbox: true } }"


def picture():
    pixels = np.zeros((320, 640, 3), np.uint8)
    pixels[80:160, 400:480, 0], pixels[160:240, 80:160, 2] = 255, 200
    return Image.fromarray(pixels)


def detector(outputs, steps, images="n, ", **weights):
    """The steps start from centres and corners [n, 64, 4], scores [n, 64, 2], best and class."""
    corners = np.mgrid[:SIDE:CELL, :SIDE:CELL][::-1].reshape(2, -1).T
    means = np.zeros((2, 3, CELL, CELL), np.float32)
    means[0, 0] = means[1, 2] = 1 / CELL**2
    means[:, 1] = -1 / CELL**2
    first = "batch = Identity(x)" if images else "batch = Unsqueeze(x, axis0)"
    return model(
        f"""(float[{images}3, 64, 64] x) => ({outputs}) {{
          {first} c = Conv<strides=[8,8]>(batch, means) r = Relu(c) planes = Reshape(r, flat)
          scores = Transpose<perm=[0,2,1]>(planes) best = ReduceMax<axes=[2]>(scores)
          which = ArgMax<axis=2>(scores) class = Cast<to=1>(which) none = Sub(best, best)
          centres = Add(none, all_centres) corners = Add(none, all_corners) {steps}
        }}""",
        means=means,
        flat=[0, 2, -1],
        axis0=[0],
        all_centres=np.float32(np.c_[corners + CELL / 2, np.full_like(corners, CELL)]),
        all_corners=np.float32(np.c_[corners, corners + CELL]),
        **weights,
    )


def yolo(extra=""):
    """Its anchors are last, and `extra` names numbers to put after the scores."""
    return detector(
        "float[n, a, 64] y",
        f"t = Concat<axis=2>(centres, scores{extra}) y = Transpose<perm=[0,2,1]>(t)",
    )


def yolov5():
    """Its objectness halves each score."""
    return detector(
        "float[n, 64, 7] y",
        "o = Add(none, half) s = Add(scores, scores) y = Concat<axis=2>(centres, o, s)",
        half=np.float32(0.5),
    )


def rows():
    return detector("float[n, 64, 6] y", "y = Concat<axis=2>(corners, best, class)")


def from_ultralytics(source, **changes):
    properties = {"author": "Ultralytics", "task": "detect", "names": "{0: 'red', 1: 'blue'}"}
    onnx.helper.set_model_props(source, properties | changes)
    return source


def assert_finds_both(objects, labels=("red", "blue")):
    assert [(each["index"], each["label"]) for each in objects] == list(enumerate(labels))
    np.testing.assert_allclose([each["box"] for each in objects], [RED, BLUE], atol=0.01)
    assert 1 > objects[0]["score"] > objects[1]["score"] > 0.6
