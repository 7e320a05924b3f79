"""Exports DETR, a pretrained COCO detector under the Apache licence, into a model repository.

Needs torch, transformers, timm and onnx. Writes the model, its labels and its image.pbtxt.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import DetrForObjectDetection

SIDE = 800


class Outputs(torch.nn.Module):
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, image: Any) -> Any:
        found = self.net(image)
        return found.logits, found.pred_boxes


def image_config(classes: int) -> str:
    """The last of the logits, which class_count leaves out, stands for no object."""
    return f"""preprocess {{
  resize {{ height: {SIDE} width: {SIDE} }}
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
}}
postprocess {{
  activation: SOFTMAX
  objects {{
    layout: SEPARATE
    box_format: CXCYWH
    normalized: true
    class_count: {classes}
    score_threshold: 0.9
  }}
}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path, help="the model repository to write into")
    parser.add_argument("--model", default="facebook/detr-resnet-50", help="a DETR on the hub")
    parser.add_argument("--name", default="detr", help="the name to serve it under")
    arguments = parser.parse_args()

    net = DetrForObjectDetection.from_pretrained(arguments.model, attn_implementation="eager")
    labels = [net.config.id2label[i] for i in range(net.config.num_labels)]

    folder = arguments.repository / arguments.name
    (folder / "1").mkdir(parents=True, exist_ok=True)
    (folder / "image.pbtxt").write_text(image_config(len(labels)), encoding="utf-8")
    (folder / "labels.txt").write_text("\n".join(labels) + "\n", encoding="utf-8")
    torch.onnx.export(
        Outputs(net).eval(),
        (torch.zeros(1, 3, SIDE, SIDE),),
        folder / "1" / "model.onnx",
        input_names=["image"],
        output_names=["logits", "boxes"],
        opset_version=17,
        dynamo=False,
    )
    print(f"wrote {folder}")


if __name__ == "__main__":
    main()
