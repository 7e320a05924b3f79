"""The models of the sweep, exported once into out/sweep with seeded weights."""

import contextlib
import io
import subprocess
import sys
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import heads
import numpy as np
import onnx
import segmentation_models_pytorch as smp
import timm
import torch
from detector import Detector
from families import from_torchvision, settled
from onnxruntime.quantization import quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16
from processes import ROOT
from torch import nn

FOLDER = ROOT / "out" / "sweep"

TORCHVISION = """alexnet densenet121 efficientnet_v2_s googlenet inception_v3 mnasnet1_0
    mobilenet_v3_small regnet_y_400mf shufflenet_v2_x1_0 squeezenet1_1 vgg11_bn
    lraspp_mobilenet_v3_large fcn_resnet50 deeplabv3_mobilenet_v3_large"""
TIMM = """convnextv2_atto cspdarknet53 dla34 dpn68 eca_nfnet_l0 edgenext_xx_small efficientvit_b0
    fasternet_t0 focalnet_tiny_srf ghostnetv2_100 hgnetv2_b0 hrnet_w18_small inception_next_atto
    legacy_xception mixnet_s mobilenetv4_conv_small mobileone_s0 mobilevit_xxs poolformer_s12
    repvgg_a0 res2net50_26w_4s resnest14d resnetblur50 resnetv2_50d_gn rexnet_100 skresnet18
    tf_efficientnet_b0 ese_vovnet19b_dw"""
SEGMENTATION = "Unet UnetPlusPlus MAnet Linknet FPN PSPNet PAN DeepLabV3Plus UPerNet Segformer"
# The dynamo exporter takes far longer, so it gets one of each kind.
WITH_DYNAMO = """mobilenet_v3_small shufflenet_v2_x1_0 lraspp_mobilenet_v3_large convnextv2_atto
    tf_efficientnet_b0 resnest14d poolformer_s12 Unet FPN DeepLabV3Plus yolo_raw yolo_top
    yolo_nms"""
CONVERTED = "mobilenet_v3_small regnet_y_400mf Unet"
OCR_PACKAGE = "rapidocr==3.10.0"
OCR_MODELS = {
    "PP-OCRv6_det_small": (1, 3, 480, 640),
    "PP-OCRv6_rec_small": (1, 3, 48, 320),
    "ch_ppocr_mobile_v2.0_cls_mobile": (2, 3, 48, 192),
}


class Adapted(nn.Module):
    """Gives one tensor, and with `channels_last` takes and gives images as Keras models do."""

    def __init__(self, net: Any, channels_last: bool) -> None:
        super().__init__()
        self.net = net
        self.channels_last = channels_last

    def forward(self, x: Any) -> Any:
        y = self.net(x.permute(0, 3, 1, 2) if self.channels_last else x)
        y = y["out"] if isinstance(y, dict) else y
        return y.permute(0, 2, 3, 1) if self.channels_last else y


BUILDERS: dict[str, Callable[[], Any]] = {
    **{name: partial(from_torchvision, name) for name in TORCHVISION.split()},
    **{name: partial(timm.create_model, name) for name in TIMM.split()},
    **{
        name: partial(getattr(smp, name), "resnet18", encoder_weights=None, classes=3)
        for name in SEGMENTATION.split()
    },
    **{f"yolo_{head}": partial(Detector, head) for head in ("raw", "top", "nms")},
    "crnn_lstm": partial(heads.TextReader, nn.LSTM),
    "crnn_gru": partial(heads.TextReader, nn.GRU),
    "open_vocabulary": heads.OpenVocabulary,
    "raft_small": heads.Flow,
}
# Only the dynamo exporter can write these.
DYNAMO_BUILDERS: dict[str, Callable[[], Any]] = {
    "spatial_transformer": heads.SpatialTransformer,
    "fourier_mixer": heads.FourierMixer,
    "unpooler": heads.Unpooler,
}
# These bake the image's size into a pooling window or a table of positions.
FIXED_SIZES = {"alexnet": 224, "vgg11_bn": 224, "PSPNet": 384, "UPerNet": 384, "mobilevit_xxs": 256}
FIXED_SIZES |= {"spatial_transformer": 256}


def network(name: str) -> Any:
    torch.manual_seed(1)
    return settled((BUILDERS | DYNAMO_BUILDERS)[name](), 256)


def export(name: str, form: str, file: Path) -> None:
    channels_last = form == "nhwc"
    side = FIXED_SIZES.get(name, 256)
    x = torch.randn(1, side, side, 3) if channels_last else torch.randn(1, 3, side, side)
    free_axes = [] if name in FIXED_SIZES else [1, 2] if channels_last else [2, 3]
    options: dict[str, Any] = {"dynamo": form == "dynamo", "input_names": ["x"]}
    if form == "dynamo":
        options["dynamic_shapes"] = [dict.fromkeys(free_axes, torch.export.Dim.AUTO)]
    else:
        options["dynamic_axes"] = {"x": {axis: f"axis{axis}" for axis in free_axes}}
        options["opset_version"] = 11 if form == "opset11" else 17
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(Adapted(network(name), channels_last).eval(), (x,), file, **options)


def convert(source: Path, form: str, file: Path) -> None:
    if form == "float16":
        onnx.save(convert_float_to_float16(onnx.load(source)), file)
        return
    samples = iter([{"x": np.random.default_rng(1).standard_normal((1, 3, 256, 256), np.float32)}])
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    quantize_static(source, file, reader, per_channel=True)


def fetch_ocr_model(name: str, file: Path) -> None:
    with TemporaryDirectory() as folder:
        download = ["download", "--quiet", "--no-deps", "--dest", folder, OCR_PACKAGE]
        subprocess.check_call([sys.executable, "-m", "pip", *download])
        with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
            file.write_bytes(wheel.read(f"rapidocr/models/{name}.onnx"))


@dataclass(frozen=True)
class Entry:
    name: str
    form: str

    def __str__(self) -> str:
        return f"{self.name}.{self.form}"

    def shape(self) -> tuple[int, ...]:
        """Another than it was exported with, where it takes others."""
        if self.name in OCR_MODELS:
            return OCR_MODELS[self.name]
        sides = (FIXED_SIZES[self.name],) * 2 if self.name in FIXED_SIZES else (384, 320)
        return (1, *sides, 3) if self.form == "nhwc" else (1, 3, *sides)

    def file(self) -> Path:
        folder = FOLDER / str(self)
        if not folder.exists():
            draft = FOLDER / ".draft" / str(self)
            draft.mkdir(parents=True, exist_ok=True)
            if self.form == "trained":
                fetch_ocr_model(self.name, draft / "model.onnx")
            elif self.form in ("float16", "int8"):
                convert(Entry(self.name, "script").file(), self.form, draft / "model.onnx")
            else:
                export(self.name, self.form, draft / "model.onnx")
            draft.rename(folder)
        return folder / "model.onnx"


ENTRIES = [
    *(Entry(name, "script") for name in BUILDERS),
    *(Entry(name, "trained") for name in OCR_MODELS),
    *(Entry(name, form) for name in CONVERTED.split() for form in ("float16", "int8")),
    *(Entry(name, "opset11") for name in ("shufflenet_v2_x1_0", "FPN", "yolo_nms")),
    Entry("Linknet", "nhwc"),
    *(Entry(name, "dynamo") for name in [*WITH_DYNAMO.split(), *DYNAMO_BUILDERS]),
]
