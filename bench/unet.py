"""A U-Net of four poolings and 32 to 512 channels, with seeded weights."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTHS = (32, 64, 128, 256, 512)


def save_unet(path: Path) -> None:
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def add(op: str, *inputs: str, **attributes: list[int]) -> str:
        name = f"{op}{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name]))
        nodes[-1].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        return name

    def filters(first: int, second: int, side: int) -> str:
        values = random.standard_normal((first, second, side, side), np.float32)
        scale = np.float32(np.sqrt(2 / values[0].size))
        weights.append(numpy_helper.from_array(values * scale, f"w{len(weights)}"))
        return weights[-1].name

    def block(x: str, channels: int, width: int) -> str:
        for before in (channels, width):
            x = add("Relu", add("Conv", x, filters(width, before, 3), pads=[1] * 4))
        return x

    x, skips = block("x", 3, WIDTHS[0]), []
    for width in WIDTHS[1:]:
        skips.append(x)
        x = block(add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), width // 2, width)
    for width in WIDTHS[-2::-1]:
        up = add("ConvTranspose", x, filters(2 * width, width, 2), strides=[2, 2])
        nodes.append(helper.make_node("Concat", [skips.pop(), up], [f"joined{width}"], axis=1))
        x = block(f"joined{width}", 2 * width, width)
    nodes.append(helper.make_node("Conv", [x, filters(2, WIDTHS[0], 1)], ["y"]))

    image, scores = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", channels, "h", "w"])
        for name, channels in (("x", 3), ("y", 2))
    )
    graph = helper.make_graph(nodes, "unet", [image], [scores], weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
