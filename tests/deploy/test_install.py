"""What `cmake --install` and scripts/package give needs nothing from the checkout."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import tifffile
from deploy_tools import TOOLCHAIN, run
from harness import DENOISER, ROOT, command
from image_files import pixels, write_geotiff
from image_jobs import save_svs
from PIL import Image


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run(TOOLCHAIN / "bin" / "cmake", "--install", ROOT / "build", "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved elsewhere")
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("source", "result"),
    [("in.png", "out.tif"), ("in.jpg", "out.png"), ("in.webp", "out.jpg"), ("in.avif", "out.png")],
)
def test_it_gives_the_same_image_with_only_its_own_libraries(prefix, tmp_path, source, result):
    Image.open(ROOT / "examples" / "noisy_cat.png").resize((48, 32)).save(tmp_path / source)
    shutil.copy(DENOISER, tmp_path)
    job = ["infer", "model.onnx", source, "--devices", "cpu", "-o"]
    command(*job, f"expected-{result}", cwd=tmp_path)
    log = run(prefix / "bin" / "convserve", *job, result, cwd=tmp_path, env={"LD_DEBUG": "libs"})

    assert (tmp_path / result).read_bytes() == (tmp_path / f"expected-{result}").read_bytes()
    loaded = [Path(file).resolve() for file in re.findall(r"calling init: (.+)", log.stderr)]
    from_the_host = [file.name for file in loaded if not file.is_relative_to(prefix)]
    assert len(loaded) > len(from_the_host)
    for name in from_the_host:
        assert re.match(r"(ld|libc|libm|libdl|libpthread|libresolv|librt)[.-]", name)


def test_it_knows_coordinate_systems_from_the_database_that_it_brings(prefix, tmp_path):
    source = write_geotiff(tmp_path / "in.tif", pixels(3, 32, 32), crs="EPSG:2263")
    run(prefix / "bin" / "convserve", "infer", DENOISER, source, "-o", tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as result:
        assert result.geotiff_metadata["ProjectedCSTypeGeoKey"] == 2263


def test_it_reads_slides_with_the_module_that_it_brings(prefix, tmp_path):
    job = [prefix / "bin" / "convserve", "infer", DENOISER, save_svs(tmp_path / "slide.svs")]
    job += ["--level", "1", "--devices", "cpu", "-o", tmp_path / "out.png"]
    run(*job)
    assert Image.open(tmp_path / "out.png").size == (325, 225)

    module = prefix / "lib" / "convserve" / "vips-openslide.so"
    hidden = module.rename(tmp_path / module.name)
    refusal = subprocess.run(job, capture_output=True, text=True)
    hidden.rename(module)
    assert refusal.returncode == 1 and "convert it: vips copy" in refusal.stderr


def test_no_file_names_the_toolchain(prefix):
    files = [file for file in prefix.rglob("*") if file.is_file()]
    assert [file for file in files if bytes(TOOLCHAIN) in file.read_bytes()] == []


def test_the_cuda_back_end_is_installed_if_it_was_built(prefix):
    module = "lib/libconvserve_cuda.so"
    assert (prefix / module).exists() == (ROOT / "build" / module).exists()


def test_the_licences_go_along(prefix):
    folder = prefix / "share" / "doc" / "convserve"
    assert (folder / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()
    for package, licence in {"onednn": "Apache", "libvips": "LGPL", "cli11": "BSD"}.items():
        assert licence in (folder / "third-party" / package / "ABOUT").read_text()


def test_no_decoder_brings_a_library_under_the_gpl(prefix):
    packages = {folder.name for folder in (prefix / "share/doc/convserve/third-party").iterdir()}
    assert {"libgdal-core", "libheif"} <= packages
    assert not {"x265", "librttopo", "lzo"} & packages
