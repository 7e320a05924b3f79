"""The wheel, installed by itself into a folder outside the checkout."""

import shutil
import subprocess
import sys

import pytest
from harness import DENOISER, ROOT
from image_files import pixels, write_geotiff

SCRIPT = """
import {imports}, numpy as np, pathlib
x = np.random.default_rng(0).random((1, 3, 32, 32), np.float32)
ours, theirs = (engine.InferenceSession("model.onnx") for engine in (convserve, onnxruntime))
feed = {{ours.get_inputs()[0].name: x}}
np.testing.assert_allclose(ours.run(None, feed), theirs.run(None, feed), atol=1e-4)
with rasterio.open(convserve.infer(ours, "in.tif", "out.tif").output) as result:
    assert result.crs.to_epsg() == 32633
assert convserve.infer(ours, "in.tif", encoding="png").output.startswith(b"\\x89PNG")
grpc.insecure_channel("127.0.0.1:1").close()
print(pathlib.Path("/proc/self/maps").read_text())
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder, ROOT], check=True)
    yield folder
    shutil.rmtree(folder)


def run(site, folder, *arguments):
    result = subprocess.run(
        arguments,
        cwd=folder,
        env={"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "imports", ["convserve, onnxruntime, rasterio, grpc", "grpc, rasterio, onnxruntime, convserve"]
)
def test_it_lives_beside_other_native_packages(site, tmp_path, imports):
    shutil.copy(DENOISER, tmp_path)
    write_geotiff(tmp_path / "in.tif", pixels(3, 32, 32))
    mapped = run(site, tmp_path, sys.executable, "-c", SCRIPT.format(imports=imports))
    assert f"{site}/convserve/lib/convserve/libgdal-convserve" in mapped
    assert f"{ROOT}/build" not in mapped
    assert "toolchain/lib/libvips" not in mapped


def test_it_has_the_command_and_its_types(site, tmp_path):
    assert "Conv" in run(site, tmp_path, site / "bin/convserve", "operators")
    assert (site / "convserve/py.typed").exists()
    assert not (site / "convserve_client").exists()
