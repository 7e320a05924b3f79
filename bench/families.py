"""Forty-five architectures from timm and torchvision, exported once into out/families.

Every third, in alphabetical order, is held out: no kernel or rule may be tuned on its profile, so
that its figures say what to expect of a network that we have never seen.
"""

import warnings
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from processes import ROOT
from torch import nn

FOLDER = ROOT / "out" / "families"
SIDE = 224

TORCHVISION = """densenet121 efficientnet_v2_s googlenet inception_v3 mnasnet1_0 mobilenet_v3_large
    mobilenet_v3_small regnet_x_800mf regnet_y_400mf shufflenet_v2_x1_0 squeezenet1_1"""
TIMM = """convnextv2_atto cspdarknet53 dla34 dpn68 edgenext_xx_small efficientvit_b0
    ese_vovnet19b_dw fasternet_t0 fbnetc_100 ghostnet_100 hardcorenas_a hgnetv2_b0 hrnet_w18_small
    inception_next_atto lcnet_100 legacy_xception mixnet_s mobilenetv4_conv_small mobileone_s0
    poolformer_s12 repghostnet_100 repvgg_a0 repvit_m0_9 res2net50_26w_4s resnest14d resnetv2_50
    rexnet_100 selecsls42b seresnext26d_32x4d skresnet18 spnasnet_100 starnet_s1
    tf_efficientnet_lite0 tinynet_c"""

NAMES = sorted(f"{TORCHVISION} {TIMM}".split())
HELD_OUT = NAMES[2::3]
TUNED = [name for name in NAMES if name not in HELD_OUT]


def from_torchvision(name: str) -> Any:
    if name in ("googlenet", "inception_v3"):
        return torchvision.models.get_model(name, aux_logits=False, init_weights=False)
    if hasattr(torchvision.models.segmentation, name):
        return torchvision.models.get_model(name, weights_backbone=None)
    return torchvision.models.get_model(name)


def settled(net: Any, side: int) -> Any:
    """No branch starts at zero, and BatchNorm learns from noise, so that every layer counts."""
    with torch.no_grad():
        for weights in net.parameters():
            if weights.abs().max() < 1e-4:
                weights.normal_(0, 0.1)
        for norm in (module for module in net.modules() if isinstance(module, nn.BatchNorm2d)):
            norm.momentum = 1.0
            norm.weight.uniform_(0.3, 0.6)
        net(torch.randn(4, 3, side, side))
    return net.eval()


def exported(name: str) -> Path:
    file = FOLDER / name / "1" / "model.onnx"
    if file.exists():
        return file
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(".draft.onnx")
    torch.manual_seed(1)
    net = from_torchvision(name) if name in TORCHVISION.split() else timm.create_model(name)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            settled(net, SIDE),
            (torch.zeros(1, 3, SIDE, SIDE),),
            draft,
            input_names=["x"],
            output_names=["y"],
            opset_version=17,
            dynamo=False,
        )
    return draft.rename(file)
