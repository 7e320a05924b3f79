"""TIFFs of many pages, written and read back by tifffile."""

import io
import json

import numpy as np
import pytest
import tifffile
from harness import (
    add_model,
    assert_close,
    assert_refused,
    classifier,
    identity,
    onnxruntime_result,
    serve,
)
from image_files import cut_before_directory, pixels, tiff_file
from image_jobs import (
    RAW,
    assert_same_classes,
    infer_with,
    inferring,
    padded_result,
    planes,
    unet,
    volume_net,
    volume_result,
)
from PIL import Image

NET = unet(2, 1, None, "scales")
STACK = pixels(2, 3, 22, 30)
SIZES = {
    "PhysicalSizeX": 250,
    "PhysicalSizeXUnit": "nm",
    "PhysicalSizeY": 0.5,
    "PhysicalSizeZ": 2,
    "TimeIncrement": 3,
}
FORMS = {
    "ome": {"ome": True, "metadata": {"axes": "TZYX", **SIZES}},
    "imagej": {
        "imagej": True,
        "resolution": (4, 2),
        "metadata": {"axes": "TZYX", "unit": "um", "spacing": 2, "finterval": 3},
    },
}


def save_stack(path, values=STACK, **options):
    tifffile.imwrite(path, values, photometric="minisblack", **options)
    return path


def described(path):
    with tifffile.TiffFile(path) as file:
        sizes = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        names = ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ", "TimeIncrement")
        return file.series[0].axes, file.asarray(), [sizes[name] for name in names]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("place", ["local", "server"])
def test_a_model_of_one_sample_runs_on_each_page_and_the_axes_stay(tmp_path, form, place):
    add_model(tmp_path / "models", "net", NET)
    with inferring(place, tmp_path / "models") as infer:
        infer(
            "net",
            save_stack(tmp_path / "a.tif", **FORMS[form]),
            "--argmax",
            "-o",
            tmp_path / "m.tif",
        )
    axes, masks, sizes = described(tmp_path / "m.tif")
    assert (axes, sizes) == ("TZYX", [0.25, 0.5, 2, 3])
    for at in np.ndindex(2, 3):
        assert_same_classes(masks[at], padded_result(NET, planes(STACK[at], 255), 4)[0])


def test_a_volume_model_runs_on_each_time(tmp_path):
    values = pixels(2, 4, 6, 8)
    stack = save_stack(tmp_path / "a.tif", values, **FORMS["ome"])
    config = RAW + "postprocess { value_range: RAW }"
    infer_with(tmp_path, volume_net(stride=2), config, stack, "-o", tmp_path / "y.tif")
    axes, got, sizes = described(tmp_path / "y.tif")
    assert (axes, sizes) == ("TZYXS", [0.5, 1, 4, 3])
    want = [
        onnxruntime_result(volume_net(stride=2), x=np.float32(x[None, None]))[0] for x in values
    ]
    assert_close(got, np.moveaxis(want, 1, -1))


def test_plain_pages_are_depths_and_thumbnails_are_not(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in STACK[0]:
            file.write(page, metadata=None)
            file.write(page[::2, ::2], subfiletype=1, metadata=None)
    infer_with(tmp_path, volume_net(), RAW, tmp_path / "a.tif", "-o", tmp_path / "y.npy")
    assert_close(np.load(tmp_path / "y.npy")[0], volume_result(volume_net(), STACK[:1]))
    infer_with(tmp_path, identity("n, 1, h, w"), "", tmp_path / "a.tif", "-o", tmp_path / "y.tif")
    np.testing.assert_array_equal(
        [page.asarray() for page in tifffile.TiffFile(tmp_path / "y.tif").pages], STACK[0]
    )


def test_the_config_picks_one_page(tmp_path):
    job = [save_stack(tmp_path / "a.tif", **FORMS["ome"]), "-o", tmp_path / "y.png"]
    same = identity("n, 1, h, w")
    assert "`page`" in infer_with(tmp_path, same, "", *job, status=1).stderr
    infer_with(tmp_path, same, "preprocess { page: 4 }", *job)
    np.testing.assert_array_equal(Image.open(tmp_path / "y.png"), STACK[1, 1])
    assert (
        "no page 6" in infer_with(tmp_path, same, "preprocess { page: 6 }", *job, status=1).stderr
    )


def test_each_page_goes_back_to_its_size_and_gives_its_region(tmp_path):
    values = np.repeat(np.repeat(STACK[0], 2, 1), 2, 2)
    stack, same = save_stack(tmp_path / "a.tif", values), identity("1, 1, h, w")
    config = "preprocess { resize { height: 22 width: 30 } } postprocess { to_image_size: true }"
    infer_with(tmp_path, same, config, stack, "-o", tmp_path / "y.tif")
    infer_with(tmp_path, same, config, stack, "-o", tmp_path / "y.npy")
    np.testing.assert_allclose(
        tifffile.imread(tmp_path / "y.tif"), np.load(tmp_path / "y.npy")[:, 0] * 255, atol=0.51
    )
    infer_with(tmp_path, same, "", stack, "--region", "3,5,10,7", "-o", tmp_path / "y.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "y.tif"), values[:, 5:12, 3:13])


def test_a_classifier_names_each_page(tmp_path):
    stack = save_stack(tmp_path / "a.tif", STACK[0])
    report = json.loads(
        infer_with(tmp_path, classifier("1, 3, 22, 30"), "", stack, "--json").stdout
    )
    scores = onnxruntime_result(
        classifier("n, 3, 22, 30"), x=np.repeat(STACK[0][:, None], 3, 1) / np.float32(255)
    )
    assert [page[0]["score"] for page in report["classes"]] == pytest.approx(scores.max(1), 1e-4)


@pytest.mark.parametrize(
    "options", [{"metadata": None}, FORMS["ome"], {**FORMS["imagej"], "truncate": True}]
)
def test_a_stack_that_lacks_pages_is_refused(tmp_path, options):
    file = tiff_file(pixels(2, 3, 200, 300), photometric="minisblack", **options)
    (tmp_path / "a.tif").write_bytes(
        file if "truncate" in options else cut_before_directory(file, 4)
    )
    said = infer_with(
        tmp_path, NET, "", tmp_path / "a.tif", "-o", tmp_path / "y.npy", status=1
    ).stderr
    assert "cut short" in said
    assert not (tmp_path / "y.npy").exists()


def test_a_stack_is_sent_by_itself(tmp_path):
    add_model(tmp_path, "same", identity("n, 1, h, w"))
    file = tiff_file(STACK[0], photometric="minisblack")
    with serve(tmp_path, "--max-image-pixels", 3 * 22 * 30) as server:
        (result,) = server.infer("same", file, encoding="tiff")
        assert len(tifffile.TiffFile(io.BytesIO(result)).pages) == 3
        assert_refused(lambda: server.infer("same", [file, file]), "INVALID_ARGUMENT", "by itself")
        longer = tiff_file(STACK, photometric="minisblack")
        assert_refused(lambda: server.infer("same", longer), "RESOURCE_EXHAUSTED", "6 images")


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX"])
def test_the_axes_that_tifffile_notes_are_used(tmp_path, axes):
    values = pixels(2, 2, 6, 8)
    stack = save_stack(tmp_path / "a.tif", values, metadata={"axes": axes})
    infer_with(tmp_path, identity("n, 2, h, w"), RAW, stack, "-o", tmp_path / "y.npy")
    np.testing.assert_array_equal(
        np.load(tmp_path / "y.npy"), np.moveaxis(values, axes.index("Z"), 0)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"volumetric": True, "tile": (2, 16, 16)},
        {"truncate": True},
        {"truncate": True, "imagej": True, "metadata": {"axes": "ZYX"}},
    ],
)
def test_planes_that_hide_behind_one_page_are_not_dropped(tmp_path, options):
    stack = save_stack(tmp_path / "a.tif", pixels(5, 32, 32), **options)
    assert (
        "OME-TIFF"
        in infer_with(tmp_path, NET, "", stack, "-o", tmp_path / "y.npy", status=1).stderr
    )


def test_a_stacks_colour_table_is_only_for_display(tmp_path):
    green = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite(
        tmp_path / "a.tif", STACK[0], imagej=True, colormap=green, metadata={"axes": "ZYX"}
    )
    infer_with(tmp_path, identity("n, 1, h, w"), "", tmp_path / "a.tif", "-o", tmp_path / "y.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "y.tif"), STACK[0])
