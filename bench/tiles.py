"""Tiles beside MONAI's sliding window over ONNX Runtime, and the time that a scene's objects take.

Each job is a process that reads a file and writes a mask. It exits with 1 unless the masks agree.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import onnx.parser
import onnxruntime
import tifffile
import torch
from monai.inferers import sliding_window_inference
from monai.networks.nets import UNet
from onnx import numpy_helper
from processes import ROOT, measure, peak_mib

FOLDER = ROOT / "out" / "tiles"
THREADS, CLASSES = 2, 8
# The file, its shape and the tile.
JOBS = {
    "Image": ("image.tif", (6000, 6000), (256, 256)),
    "Volume": ("scan.nii", (384, 320, 320), (96, 96, 96)),
}
# Each cell of 8x8 pixels offers its own square, scored by its mean.
FINDER = """<ir_version: 9, opset_import: ["": 17]> g
(float[1, 1, 512, 512] x) => (float[1, 5, 4096] y) {
  c = AveragePool<kernel_shape=[8,8], strides=[8,8]>(x)
  s = Reshape(c, flat) y = Concat<axis=1>(boxes, s)
}"""


def read(file: Path) -> Any:
    return (
        tifffile.imread(file)
        if file.suffix == ".tif"
        else np.asarray(nibabel.Nifti1Image.from_filename(file).dataobj).T
    )


def write(file: Path, values: Any) -> None:
    if file.suffix == ".tif":
        tifffile.imwrite(
            file, values, tile=(256, 256), compression="zlib", compressionargs={"level": 1}
        )
    else:
        nibabel.Nifti1Image(values.T, np.eye(4)).to_filename(file)


def with_monai(job: str) -> None:
    """Prints its seconds, without the imports, and its peak memory before and after."""
    name, _, tile = JOBS[job]
    torch.set_num_threads(THREADS)
    idle, start = peak_mib(os.getpid()), time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    # Its idle threads would otherwise take the cores from PyTorch's blending.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(FOLDER / f"{job}.onnx", options)
    scores = sliding_window_inference(
        torch.from_numpy(np.float32(read(FOLDER / name)))[None, None],
        tile,
        1,
        lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0]),
        mode="gaussian",
    )
    write(FOLDER / f"monai-{name}", scores[0].max(0).indices.byte().numpy())
    print(json.dumps([time.perf_counter() - start, idle, peak_mib(os.getpid())]))


def compare(job: str) -> bool:
    name, shape, tile = JOBS[job]
    torch.manual_seed(0)
    net = UNet(len(tile), 1, CLASSES, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2).eval()
    torch.onnx.export(
        net, (torch.zeros(1, 1, *tile),), FOLDER / f"{job}.onnx", input_names=["x"], dynamo=False
    )
    write(FOLDER / name, np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    (FOLDER / "config").write_text("preprocess { value_range: RAW } tiles {}")
    seconds, memory = measure(
        "infer",
        FOLDER / f"{job}.onnx",
        FOLDER / name,
        "--image-config",
        FOLDER / "config",
        "--argmax",
        "-o",
        FOLDER / f"ours-{name}",
        "--threads",
        THREADS,
        "--devices",
        "cpu",
    )
    theirs, idle, peak = json.loads(subprocess.check_output([sys.executable, __file__, job]))
    same = np.mean(read(FOLDER / f"ours-{name}") == read(FOLDER / f"monai-{name}"))
    print(
        f"{job} {shape}: {seconds:.1f} s in {memory:.0f} MiB; "
        f"MONAI {theirs:.1f} s in {peak:.0f} MiB, "
        f"of which {idle:.0f} is its imports; {same:.4%} of the masks agree"
    )
    return bool(same > 0.9999)


def count_objects() -> bool:
    finder = onnx.parser.parse_model(FINDER)
    centres = np.mgrid[4:512:8, 4:512:8][::-1].reshape(2, -1)
    boxes = np.float32(np.concatenate([centres, np.full_like(centres, 8)]))[None]
    finder.graph.initializer.extend(
        [
            numpy_helper.from_array(boxes, "boxes"),
            numpy_helper.from_array(np.array([1, 1, -1]), "flat"),
        ]
    )
    onnx.save(finder, FOLDER / "finder.onnx")
    (FOLDER / "config").write_text("tiles {} postprocess { objects { class_count: 1 } }")
    spot, counts = np.pad(np.full((8, 8), 255, np.uint8), (0, 8)), []
    for across in (250, 500, 1000):
        write(FOLDER / "spots.tif", np.tile(spot, (across, across)))
        seconds, memory = measure(
            "infer",
            FOLDER / "finder.onnx",
            FOLDER / "spots.tif",
            "--image-config",
            FOLDER / "config",
            "-o",
            FOLDER / "spots.json",
        )
        found = (FOLDER / "spots.json").read_text().count('"box"')
        counts.append(found == across**2)
        print(f"{found:,} of {across**2:,} objects: {seconds:.1f} s in {memory:.0f} MiB")
    return all(counts)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        with_monai(sys.argv[1])
    else:
        FOLDER.mkdir(parents=True, exist_ok=True)
        warnings.simplefilter("ignore")
        sys.exit(not all([*map(compare, JOBS), count_objects()]))
