"""Sends the noisy photograph to a running server through Triton's client, and shows the result."""

import argparse
import io
import urllib.request
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

PHOTOGRAPH = Path(__file__).parent / "noisy_cat.png"
REQUESTS = 10


def denoise(client: triton.InferenceServerClient, file: bytes) -> Image.Image:
    image = triton.InferInput("noisy", [1], "BYTES")
    image.set_data_from_numpy(np.array([file], dtype=object))
    reply = client.infer("denoise", [image], parameters={"encoding": "png"})
    return Image.open(io.BytesIO(reply.as_numpy("clean")[0]))


def side_by_side(left: Image.Image, right: Image.Image) -> Image.Image:
    gap = 8
    picture = Image.new("RGB", (left.width + gap + right.width, left.height), "white")
    picture.paste(left)
    picture.paste(right, (left.width + gap, 0))
    return picture


def print_latency(url: str) -> None:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        families = list(text_string_to_metric_families(page.read().decode()))
    totals: dict[str, dict[str, float]] = {}
    for name in ("convserve_stage_duration_seconds", "convserve_request_duration_seconds"):
        for sample in next(family for family in families if family.name == name).samples:
            if sample.labels["model"] == "denoise":
                stage = sample.labels.get("stage", "whole request")
                totals.setdefault(stage, {})[sample.name.rpartition("_")[2]] = sample.value
    print(f"Mean latency, from {url}:")
    for stage in ("decode", "queue", "compile", "compute", "encode", "whole request"):
        total, count = totals[stage]["sum"], totals[stage]["count"]
        print(f"  {stage:14}{total / max(count, 1) * 1000:8.2f} ms  x {count:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="127.0.0.1:8001")
    parser.add_argument("--metrics-url", default="http://127.0.0.1:8002/metrics")
    parser.add_argument("--output", type=Path, default=Path("out/demo.png"))
    arguments = parser.parse_args()

    with triton.InferenceServerClient(arguments.url) as client:
        results = [denoise(client, PHOTOGRAPH.read_bytes()) for _ in range(REQUESTS)]
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    side_by_side(Image.open(PHOTOGRAPH), results[-1]).save(arguments.output)
    print_latency(arguments.metrics_url)
    print(f"Before and after: {arguments.output}")


if __name__ == "__main__":
    main()
