"""Follows the README and the recipes as a reader would, on small files, and checks every link."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir
from pathlib import Path

import detectors
import nibabel
import numpy as np
import png
import pytest
import rasterio
import tifffile
from harness import (
    DENOISER,
    ROOT,
    Server,
    add_model,
    classifier,
    command,
    model,
    noise,
    onnxruntime_result,
    wait_until,
)
from image_files import write_geotiff
from image_jobs import assert_same_classes, padded_result, planes, save_svs, unet, volume_net
from markdown_pages import PAGES, anchors, examples, relative_links
from PIL import Image, ImageOps
from rasterio.transform import Affine

README = ROOT / "README.md"
RECIPES = ROOT / "docs" / "recipes.md"

# Every other command on those two pages is run.
NOT_RUN = {
    "scripts/build": "It installs the toolchain and builds the program under test.",
    "export 'PATH=$PWD/build/bin:$PATH'": "It installs the program; the tests know its path.",
    "pip install .": "tests/python installs the package.",
    "scripts/test": "It runs these tests.",
    "pip install torch timm onnx 'tritonclient[grpc]'": "It installs packages from the network.",
    "python examples/export_classifier.py out/models": "It downloads weights.",
    "pip install torch transformers timm onnx": "It installs packages from the network.",
    "python examples/export_detector.py out/detectors": "It downloads weights.",
}

# The limits are low enough that the small files are still split.
SMALLER = {
    "1GiB": "4MiB",
    "7500,5000,2000,2000": "75,50,120,100",
    "(224, 224)": "(8, 8)",
    "resnet50 --shape 1x3x224x224": "resnet50 --shape 1x3x8x8",
}
DOCUMENTED_ADDRESS = "127.0.0.1:8001"

GRID = Affine(10, 0, 500_000, 0, -10, 4_600_000)
ORIENTATION = 0x0112
CLASSIFIER = classifier(names=("image", "scores"))
# Its channels differ, so a wrong order of them shows.
UPSCALER = model(
    """(float[1, 3, 64, 64] x) => (float[1, 3, 128, 128] y) {
      large = Resize(x, , two) y = Mul(large, gains)
    }""",
    two=np.float32([1, 1, 2, 2]),
    gains=np.float32([1, 0.75, 0.5]).reshape(1, 3, 1, 1),
)
RGB_GAINS = [0.5, 0.75, 1]


def is_runnable(example):
    """A config's first line names its file, and a command is one call of the program."""
    if example.language == "textproto":
        return re.match(r"# \w+/image\.pbtxt\n", example.text) is not None
    if example.language == "sh":
        words = shlex.split(example.text)
        # Without an address, status would call whatever listens on the default port.
        return words[0] == "curl" or (
            words[0] == "convserve" and (words[1] != "status" or DOCUMENTED_ADDRESS in words)
        )
    return example.language == "python"


class Reader:
    """Runs a page's examples in order, in a folder. A server runs until the next one starts."""

    def __init__(self, page, folder):
        self.folder = folder
        self.transcript = {}
        self.served = []
        self.server = None
        with chdir(folder), ExitStack() as self.running:
            for example in filter(is_runnable, examples(page)):
                run = {"sh": self.call, "python": self.execute, "textproto": self.write}
                self.transcript[example.text] = run[example.language](example.text)

    def localised(self, text):
        for documented, small in SMALLER.items():
            text = text.replace(documented, small)
        if DOCUMENTED_ADDRESS in text:
            assert self.server, f"the page starts no server before: {text}"
            text = text.replace(DOCUMENTED_ADDRESS, self.server.url)
        return text

    def call(self, text):
        program, name, *arguments = shlex.split(self.localised(text))
        if program == "curl":
            arguments = [each.replace("localhost:8000", self.server.http_url) for each in arguments]
            return subprocess.check_output(["curl", "-sSf", "--noproxy", "*", name, *arguments])
        if name == "serve":
            return self.serve(arguments)
        result = command(name, *arguments)
        return result.stdout + result.stderr

    def serve(self, arguments):
        self.running.close()
        self.server = self.running.enter_context(Server(*arguments))
        wait_until(self.server.client.is_server_ready)
        self.served.append({name: entry.state for name, entry in self.server.index().items()})
        return self.server.log()

    def execute(self, text):
        script = [sys.executable, "-c", self.localised(text)]
        env = {**os.environ, "PYTHONPATH": str(ROOT / "build" / "python")}
        result = subprocess.run(script, capture_output=True, text=True, timeout=120, env=env)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def write(self, text):
        Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
        return ""

    def output_of(self, phrase):
        [output] = [output for text, output in self.transcript.items() if phrase in text]
        return output


def pixels_of(path):
    with Image.open(path) as picture:
        return np.asarray(ImageOps.exif_transpose(picture))


def save_photograph(path):
    """It lies on its side, as from a camera that was held upright."""
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    cells = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    Image.fromarray(cells).resize((150, 100), Image.Resampling.BICUBIC).save(path, exif=exif)


def save_scene(path):
    """Its top left corner has no data."""
    values = np.random.default_rng(0).integers(1, 8000, (4, 300, 410), np.uint16)
    values[:, :20, :30] = 0
    profile = {"dtype": "uint16", "crs": "EPSG:32633", "transform": GRID, "nodata": 0}
    with rasterio.open(path, "w", "GTiff", 410, 300, 4, **profile) as file:
        file.write(values)


@pytest.fixture(scope="module")
def readme(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readme")
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "model.onnx").write_bytes(classifier("n, 3, h, w").SerializeToString())
    return Reader(README, folder)


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    add_model(
        folder / "out" / "models",
        "resnet50",
        CLASSIFIER,
        image_pbtxt="postprocess { activation: SOFTMAX }",
        labels_txt="".join(f"class{index}\n" for index in range(10)),
    )
    add_model(
        folder / "out" / "detectors",
        "detr",
        detectors.rows(),
        image_pbtxt=f"{detectors.LETTERBOX} postprocess {{ objects {{ layout: ROWS }} }}",
        labels_txt="red\nblue\n",
    )
    (folder / "photos").mkdir()
    detectors.picture().save(folder / "photos" / "squares.png")
    add_model(folder, "landcover", unet())
    add_model(folder, "nuclei", unet(levels=2, bands=3))
    add_model(folder, "upscale", UPSCALER)
    save_photograph(folder / "photo.jpg")
    (folder / "calibration").mkdir()
    save_photograph(folder / "calibration" / "photo.jpg")
    save_scene(folder / "scene.tif")
    save_svs(folder / "slide.svs")
    scan = (np.abs(noise(40, 50, 3)).clip(0, 1) * 65535).astype(np.uint16)
    tifffile.imwrite(folder / "scan.tif", scan, photometric="rgb")
    add_model(folder, "organs", volume_net(sizes="8, 8, 8"))
    nibabel.Nifti1Image(noise(20, 13, 9) * 200, np.diag([2, 3, 4, 1])).to_filename(
        folder / "scan.nii.gz"
    )
    add_model(folder, "cars", detectors.from_ultralytics(detectors.yolo()))
    write_geotiff(
        folder / "aerial.tif",
        np.tile(np.asarray(detectors.picture())[::10, ::10].transpose(2, 0, 1), (1, 3, 2)),
    )
    return Reader(RECIPES, folder)


def test_every_example_is_run_or_listed():
    found = [*examples(README), *examples(RECIPES)]
    assert {example.text for example in found if not is_runnable(example)} == set(NOT_RUN)


@pytest.mark.parametrize("name", ["clean.png", "served.png", "from-python.png", "curled.png"])
def test_the_quick_start_denoises_the_photograph(readme, name):
    noisy = planes(pixels_of(ROOT / "examples" / "noisy_cat.png"), 255)
    want = onnxruntime_result(DENOISER, noisy=noisy).clip(0, 1) * 255
    assert np.abs(planes(pixels_of(readme.folder / "out" / name)) - want).max() < 0.51


def test_the_quick_start_serves_a_repository_and_a_file(readme):
    assert readme.served == [{"denoise": "READY"}, {"model": "READY"}]
    assert re.search(r"denoise +1 +READY", readme.output_of("convserve status"))


def test_the_quick_start_profiles_a_model(readme):
    report = readme.output_of("convserve inspect")
    assert "[1,3,224,224]" in report
    assert re.search(r"Conv .* \d+\.\d+", report)


def test_the_command_and_the_snippet_name_the_best_classes(recipes):
    with Image.open(recipes.folder / "photo.jpg") as photograph:
        small = ImageOps.exif_transpose(photograph).resize((8, 8), Image.Resampling.BILINEAR)
    scores = onnxruntime_result(CLASSIFIER, image=planes(np.asarray(small), 255))[0]
    best = [f"class{index}" for index in np.argsort(-scores)[:5]]
    assert re.findall(r"class\d", recipes.output_of("--top-k 5")) == best
    assert re.findall(r"class\d", recipes.output_of("class_count")) == best
    assert re.findall(r"class\d", recipes.output_of("--top-k 1")) == best[:1]


def test_the_quantised_classifier_runs_on_integers(recipes):
    assert re.search(r"Conv .* int(8|16)-", recipes.output_of("inspect out/int8"))


def test_the_detector_draws_on_a_photograph_and_reports_on_a_folder(recipes):
    assert pixels_of(recipes.folder / "objects.jpg").shape == (150, 100, 3)
    detectors.assert_finds_both(json.loads(recipes.output_of("--json").splitlines()[0])["objects"])


def test_the_scene_is_planned_in_bands(recipes):
    report = recipes.output_of("inspect landcover")
    for pattern in (r"\d+ bands of", "^memory ", "^disk ", "^estimate "):
        assert re.search(pattern, report, re.M), report


@pytest.mark.parametrize("name", ["mask.tif", "served.tif"])
def test_the_scene_gets_a_mask_on_its_grid(recipes, name):
    with rasterio.open(recipes.folder / "scene.tif") as file:
        values = file.read()
    with rasterio.open(recipes.folder / name) as file:
        assert (file.crs.to_epsg(), file.transform, file.nodata) == (32633, GRID, 255)
        mask = file.read(1)
    scores = padded_result(unet(side=None, up="scales"), values[None] / np.float32(4000), 32)[0]
    is_missing = (values == 0).all(0)
    np.testing.assert_array_equal(mask == 255, is_missing)
    assert_same_classes(np.where(is_missing, scores.argmax(0), mask), scores)


def slide_scores(recipes, page):
    pixels = tifffile.imread(recipes.folder / "slide.svs", key=page)
    return padded_result(unet(levels=2, bands=3, side=None, up="scales"), planes(pixels, 255), 4)[0]


def test_the_slide_gets_a_mask_with_reduced_levels(recipes):
    with tifffile.TiffFile(recipes.folder / "nuclei.tif") as file:
        assert [page.shape for page in file.pages][:2] == [(900, 1300), (450, 650)]
        assert_same_classes(file.pages[0].asarray(), slide_scores(recipes, 0))
    assert "0.25" in recipes.output_of("--pyramid")


def test_a_region_of_the_slide_is_part_of_its_level(recipes):
    mask = tifffile.imread(recipes.folder / "region.tif")
    assert_same_classes(mask, slide_scores(recipes, 2)[:, 50:150, 75:195])


def test_the_scan_gets_a_mask_that_lies_on_it(recipes):
    scan, mask = (nibabel.load(recipes.folder / f"{name}.nii.gz") for name in ("scan", "organs"))
    assert (mask.shape, set(mask.get_fdata().flat)) == (scan.shape, {0, 1})
    np.testing.assert_array_equal(mask.affine, scan.affine)


def test_the_scenes_objects_are_counted(recipes):
    assert recipes.output_of("Counter").strip() == "Counter({'red': 6, 'blue': 6})"


def upscaled(pixels):
    return pixels.repeat(2, 0).repeat(2, 1) * RGB_GAINS


def test_the_photograph_is_upscaled_upright_in_its_own_colours(recipes):
    with Image.open(recipes.folder / "large.jpg") as result:
        assert result.size == (200, 300)
        difference = np.asarray(result) - upscaled(pixels_of(recipes.folder / "photo.jpg"))
    assert np.abs(difference).mean() < 2


def test_the_scan_is_upscaled_in_sixteen_bits(recipes):
    reader = png.Reader(bytes=(recipes.folder / "large.png").read_bytes())
    width, height, rows, details = reader.read()
    assert details["bitdepth"] == 16
    want = upscaled(tifffile.imread(recipes.folder / "scan.tif"))
    assert np.abs(np.array(list(rows)).reshape(height, width, 3) - want).max() < 0.51


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_to_files_and_headings(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert not list(filter(is_broken, relative_links(page)))


def test_the_readme_links_to_every_page():
    linked = {ROOT / link for link in relative_links(README)}
    assert set(PAGES) - linked == {README}
