"""Exports a pretrained ImageNet classifier from Hugging Face into a model repository.

Needs torch, timm and onnx. Writes the model, its labels and the preprocessing it was trained with.
"""

import argparse
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config


def image_config(settings: dict[str, Any]) -> str:
    _, height, width = settings["input_size"]
    if settings["crop_mode"] != "center" or height != width:
        raise SystemExit("only models evaluated on a square centre crop are supported")
    return f"""preprocess {{
  resize_shorter_side: {int(height / settings["crop_pct"])}
  filter: {settings["interpolation"].upper()}
  center_crop {{ height: {height} width: {width} }}
  mean: {list(settings["mean"])}
  std: {list(settings["std"])}
}}
postprocess {{
  activation: SOFTMAX
}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path, help="the model repository to write into")
    parser.add_argument("--model", default="timm/resnet50.a1_in1k", help="a timm model on the hub")
    parser.add_argument("--name", default="resnet50", help="the name to serve it under")
    arguments = parser.parse_args()

    net = timm.create_model(f"hf-hub:{arguments.model}", pretrained=True).eval()
    settings = resolve_model_data_config(net)
    classes = ImageNetInfo(infer_imagenet_subset(net))
    labels = [classes.index_to_description(i).split(",")[0] for i in range(classes.num_classes())]

    folder = arguments.repository / arguments.name
    (folder / "1").mkdir(parents=True, exist_ok=True)
    (folder / "image.pbtxt").write_text(image_config(settings), encoding="utf-8")
    (folder / "labels.txt").write_text("\n".join(labels) + "\n", encoding="utf-8")
    torch.onnx.export(
        net,
        (torch.zeros(1, *settings["input_size"]),),
        folder / "1" / "model.onnx",
        input_names=["image"],
        output_names=["scores"],
        dynamic_axes={"image": {0: "batch"}, "scores": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    print(f"wrote {folder}")


if __name__ == "__main__":
    main()
