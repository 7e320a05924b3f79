"""The check bundle's networks, with seeded weights. They are made on the host, to keep it small."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

RESNET50_BLOCKS = (3, 4, 6, 3)
SHORT_RESNET_BLOCKS = (1, 1, 1, 1)


def image(*shape: int, seed: int = 0) -> Any:
    """Noise on a ramp, so that a shard in the wrong place shows in a mean too."""
    noise = np.random.default_rng(seed).standard_normal(shape)
    return (noise + np.linspace(-1, 1, shape[-1])).astype(np.float32)


class Net:
    """Its input is x, of three channels and any size. Each method returns the value it makes."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.channels = {"x": 3}

    def constant(self, value: Any) -> str:
        name = f"k{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def weights(self, *shape: int, deviation: float) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) * deviation)

    def add(self, op: str, *inputs: str, channels: int = 0, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        self.channels[name] = channels or self.channels[inputs[0]]
        return name

    def conv(self, x: str, channels: int, size: int, gain: float = 1.4, **attributes: Any) -> str:
        """The default gain keeps the activations' scale through a Relu."""
        inputs = self.channels[x] // attributes.get("group", 1)
        deviation = gain / math.sqrt(inputs * size * size)
        filters = self.weights(channels, inputs, size, size, deviation=deviation)
        attributes.setdefault("pads", [size // 2 * attributes.get("dilations", [1])[0]] * 4)
        bias = self.weights(channels, deviation=0.1)
        return self.add("Conv", x, filters, bias, channels=channels, **attributes)

    def conv_relu(self, x: str, channels: int, size: int, **attributes: Any) -> str:
        return self.add("Relu", self.conv(x, channels, size, **attributes))

    def classify(self, x: str) -> str:
        features = self.add("Flatten", self.add("GlobalAveragePool", x))
        matrix = self.weights(1000, self.channels[x], deviation=self.channels[x] ** -0.5)
        return self.add("Gemm", features, matrix, self.weights(1000, deviation=0.1), transB=1)

    def save(self, name: str, result: str, rank: int = 4) -> Path:
        self.nodes.append(helper.make_node("Identity", [result], ["y"]))
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 3, "h", "w"])
        y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", *[None] * (rank - 1)])
        graph = helper.make_graph(self.nodes, name, [x], [y], self.constants)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, ir_version=9, opset_imports=opsets), f"{name}.onnx")
        return Path(f"{name}.onnx")


def resnet(is_short: bool) -> Path:
    """torchvision's ResNet-50 as it is exported, with BatchNorm folded into the convolutions."""
    net = Net()
    x = net.conv_relu("x", 64, 7, strides=[2, 2])
    x = net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(SHORT_RESNET_BLOCKS if is_short else RESNET50_BLOCKS):
        width = 64 << stage
        for block in range(blocks):
            strides = [2 if stage > 0 and block == 0 else 1] * 2
            y = net.conv_relu(net.conv_relu(x, width, 1), width, 3, strides=strides)
            shortcut = x if block > 0 else net.conv(x, 4 * width, 1, gain=1, strides=strides)
            x = net.add("Relu", net.add("Add", net.conv(y, 4 * width, 1, gain=0.3), shortcut))
    return net.save("resnet", net.classify(x), rank=2)


def mobile() -> Path:
    """Inverted residual blocks, with depthwise layers, SiLU and squeeze-and-excitation."""
    net = Net()

    def silu(value: str) -> str:
        return net.add("Mul", value, net.add("Sigmoid", value))

    x = silu(net.conv("x", 24, 3, strides=[2, 2]))
    for channels, size, stride in ((24, 3, 1), (40, 5, 2), (40, 5, 1), (80, 3, 2), (80, 3, 1)):
        wide = 4 * net.channels[x]
        y = silu(net.conv(silu(net.conv(x, wide, 1)), wide, size, group=wide, strides=[stride] * 2))
        gate = net.conv(silu(net.conv(net.add("GlobalAveragePool", y), 8, 1)), wide, 1)
        y = net.conv(net.add("Mul", y, net.add("Sigmoid", gate)), channels, 1)
        x = net.add("Add", y, x) if stride == 1 else y
    return net.save("mobile", net.classify(x), rank=2)


def unet(width: int = 16) -> Path:
    """Its input's sides must be multiples of 4."""
    net = Net()
    x, skips = "x", []
    for level in range(2):
        skips.append(net.conv_relu(net.conv_relu(x, width << level, 3), width << level, 3))
        x = net.add("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2])
    x = net.conv_relu(x, 4 * width, 3)
    for skip in reversed(skips):
        x = net.add("Resize", x, "", net.constant([1, 1, 2, 2]), mode="nearest")
        x = net.add("Concat", x, skip, axis=1, channels=net.channels[x] + net.channels[skip])
        x = net.conv_relu(x, net.channels[skip], 3)
    return net.save("unet", net.conv(x, 3, 1))


def odd_layers() -> Path:
    """Grouped, dilated, transposed and unevenly padded convolutions, and a barrier."""
    net = Net()
    x = net.conv("x", 32, 4, strides=[2, 2], pads=[1, 2, 2, 1])
    x = net.conv(x, 32, 3, dilations=[4, 4])
    x = net.add("InstanceNormalization", x, *(net.weights(32, deviation=1) for _ in range(2)))
    x = net.conv(x, 64, 3, dilations=[2, 2], group=8)
    x = net.add("PRelu", x, net.weights(64, 1, 1, deviation=0.3))
    window = {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}
    filters = net.weights(64, 8, 3, 3, deviation=0.1)
    x = net.add("ConvTranspose", x, filters, channels=16, group=2, **window)
    x = net.add("Resize", x, "", net.constant([1, 1, 1.5, 1.5]), mode="linear")
    return net.save("odd_layers", x)


def no_convolution() -> Path:
    net = Net()
    return net.save("no_convolution", net.add("Relu", "x"))
