"""Satellite scenes, written and read back by GDAL."""

import json

import numpy as np
import pytest
import rasterio
import tifffile
from harness import add_model, assert_close, command, identity, model, noise, serve
from image_files import NORTH_UP
from image_files import write_geotiff as write
from image_jobs import assert_same_classes, inferring, padded_result, unet
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import Affine, RPCTransformer
from rasterio.windows import Window

CONFIG = "any_size: true preprocess { value_range: RAW std: [10000] }"
RAW = "preprocess { value_range: RAW } postprocess { value_range: RAW }"
STRIDED = model(
    "(float[1,4,h,w] x) => (float[1,3,a,b] y) { y = Conv<strides=[4,4], pads=[1,1,1,1]>(x, k) }",
    k=noise(3, 4, 3, 3),
)
UNPADDED = model("(float[1,4,h,w] x) => (float[1,3,a,b] y) { y = Conv(x, k) }", k=noise(3, 4, 7, 7))


def one_step(nodes, **weights):
    return model(f"(float[1,4,h,w] x) => (float[1,4,a,b] y) {{ {nodes} }}", **weights)


ODD_GRIDS = {
    "by_eleven": one_step("y = AveragePool<kernel_shape=[11,11], strides=[11,11]>(x)"),
    "shrunk": one_step('y = Resize<mode="linear">(x, , s)', s=np.float32([1, 1, 0.3, 0.3])),
    "cropped": one_step("y = Slice(x, a, b, c)", a=[5, 0], b=[2**62, -8], c=[2, 3]),
    "joined": one_step("k = Slice(x, a, b, c) y = Concat<axis=3>(k, x)", a=[0], b=[3], c=[3]),
    "flipped": one_step(
        "f = Slice(x, a, b, c, a) y = Slice(f, d, e, c)",
        a=[-1],
        b=[-(2**62)],
        c=[3],
        d=[9],
        e=[2**62],
    ),
    "extended": one_step("y = Pad(x, p)", p=[0, 0, 0, 6, 0, 0, 8, 0]),
}
WITH_TAIL = model(
    """(float[1,4,h,w] x) => (float[1,4,a,b] y, int64[4,n] found) {
      y = SpaceToDepth<blocksize=1>(u) p = MaxPool<kernel_shape=[4,4], strides=[4,4]>(x)
      r = Resize(p, , s) u = Add(x, r) found = NonZero(p)
    }""",
    s=np.float32([1, 1, 4, 4]),
)


def bands(height=300, width=410, dtype=np.uint16):
    return np.random.default_rng(0).integers(1, 12000, (4, height, width)).astype(dtype)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    add_model(folder, "unet", unet(), image_pbtxt=CONFIG)
    add_model(folder, "same", identity("1, 4, h, w"), image_pbtxt=RAW)
    for name, net in {**ODD_GRIDS, "tail": WITH_TAIL}.items():
        add_model(folder, name, net)
    add_model(folder, "strided", STRIDED, image_pbtxt="postprocess { value_range: UNIT }")
    add_model(folder, "unpadded", UNPADDED)
    add_model(
        folder,
        "halved",
        identity("1, 4, h, w"),
        image_pbtxt="preprocess { resize { height: 150 width: 205 } }",
    )
    return folder


@pytest.fixture(scope="module", params=["local", "remote"])
def infer(request, repository):
    with inferring(request.param, repository, "--device-memory-limit", "4MiB") as run:
        yield run


def test_a_fixed_size_net_segments_a_scene_that_does_not_halve(infer, tmp_path):
    values = bands()
    values[:, :40, 100:250] = 0
    values[2, 200, 200] = 0
    scene = write(tmp_path / "scene.tif", values, nodata=0, tiled=True, compress="deflate")
    said = infer("unet", scene, "-o", tmp_path / "mask.tif", "--argmax").stderr
    assert "4 uint16 bands, raw values" in said and "padded by reflection to 416x320" in said

    with rasterio.open(tmp_path / "mask.tif") as file:
        assert (file.crs.to_epsg(), file.transform, file.nodata) == (32633, NORTH_UP, 255)
        mask = file.read(1, masked=True)
    np.testing.assert_array_equal(mask.mask, (values == 0).all(0))
    scores = padded_result(unet(side=None, up="scales"), values[None] / np.float32(10000), 32)[0]
    assert_same_classes(np.where(mask.mask, scores.argmax(0), mask.data), scores)


@pytest.mark.parametrize(
    "profile",
    [
        {},
        {"interleave": "band", "tiled": True},
        {"interleave": "band", "compress": "lzw"},
        {"photometric": "RGB", "alpha": "YES"},
        {"tiled": True, "compress": "zstd", "predictor": 2, "bigtiff": "YES"},
    ],
)
@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.float32])
def test_bands_pass_through_untouched(infer, tmp_path, profile, dtype):
    values = bands(70, 300, dtype)
    values[3, :9] = 0
    infer("same", write(tmp_path / "in.tif", values, **profile), "-o", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        np.testing.assert_array_equal(file.read(), values.astype(np.float32), strict=True)
        has_alpha = rasterio.enums.ColorInterp.alpha in file.colorinterp
    assert has_alpha == ("alpha" in profile)


def test_raw_values_can_stay_sixteen_bit(infer, tmp_path):
    infer(
        "same", write(tmp_path / "in.tif", bands()), "-o", tmp_path / "out.tif", "--bit-depth", 16
    )
    with rasterio.open(tmp_path / "out.tif") as file:
        np.testing.assert_array_equal(file.read(), bands(), strict=True)


@pytest.mark.parametrize("transform", [NORTH_UP, NORTH_UP @ Affine.rotation(20)])
@pytest.mark.parametrize("kind", ["Area", "Point"])
@pytest.mark.parametrize(
    ("name", "flags", "grid", "shape"),
    [
        ("strided", (), Affine.scale(4), (75, 103)),
        ("strided", ("--region", "42,21,100,50"), Affine(4, 0, 40, 0, 4, 20), (13, 26)),
        ("strided", ("--level", 1), Affine.scale(8), (38, 52)),
        ("unpadded", (), Affine.translation(3, 3), (294, 404)),
        ("by_eleven", (), Affine.scale(11), (27, 37)),
        ("by_eleven", ("--region", "396,0,11,22"), Affine(11, 0, 396, 0, 11, 0), (2, 1)),
        ("shrunk", (), Affine.scale(10 / 3), (90, 123)),
        ("cropped", (), Affine.translation(0, 5), (295, 402)),
        ("cropped", ("--region", "16,16,8,8"), Affine.translation(16, 16), (8, 8)),
        ("extended", (), Affine.translation(-6, 0), (308, 416)),
        ("joined", (), Affine.translation(-3, 0), (300, 413)),
        ("halved", (), Affine.scale(2), (150, 205)),
    ],
)
def test_georeferencing_follows_the_results_grid(
    infer, tmp_path, transform, kind, name, flags, grid, shape
):
    scene = write(tmp_path / "in.tif", bands(), {"AREA_OR_POINT": kind}, transform=transform)
    with rasterio.open(scene, "r+") as file:
        file.build_overviews([2, 4])
    infer(name, scene, "-o", tmp_path / "mask.tif", "--argmax", *flags)
    with rasterio.open(tmp_path / "mask.tif") as file:
        assert file.transform.almost_equals(transform @ grid, 1e-6)
        assert (file.shape, file.nodata, file.tags()["AREA_OR_POINT"]) == (shape, None, kind)


def test_a_result_whose_place_is_not_known_is_not_put_on_the_map(infer, tmp_path):
    job = "flipped", write(tmp_path / "in.tif", bands()), "--argmax", "-o"
    assert "Slice 'f' hides where" in infer(*job, tmp_path / "mask.tif", status=1).stderr
    assert "hides where" in infer(*job, tmp_path / "y.npy", "--region", "1,1,9,9", status=1).stderr
    infer(*job, tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy")[0], bands().argmax(0)[:, -10::-1])


def test_a_detectors_mask_is_cropped_and_placed_too(infer, tmp_path):
    scene = write(tmp_path / "in.tif", bands(), nodata=0)
    infer("tail", scene, "-o", f"y={tmp_path / 'mask.tif'}", "--argmax")
    with rasterio.open(tmp_path / "mask.tif") as file:
        assert (file.shape, file.transform, file.nodata) == ((300, 410), NORTH_UP, 255)


@pytest.mark.parametrize(
    ("dtype", "profile"),
    [
        (np.float64, {}),
        (np.uint8, {"tiled": True, "compress": "jpeg"}),
        (np.uint8, {"photometric": "RGB", "alpha": "PREMULTIPLIED"}),
    ],
)
def test_rarer_layouts_give_gdals_values(infer, tmp_path, dtype, profile):
    infer(
        "same", write(tmp_path / "in.tif", bands(dtype=dtype), **profile), "-o", tmp_path / "y.npy"
    )
    with rasterio.open(tmp_path / "in.tif") as file:
        assert np.abs(np.load(tmp_path / "y.npy")[0] - file.read()).max() <= ("compress" in profile)


def test_a_coordinate_system_without_a_code(infer, tmp_path):
    crs = rasterio.CRS.from_proj4("+proj=laea +lat_0=47.5 +lon_0=11.25 +ellps=GRS80 +units=m")
    infer("strided", write(tmp_path / "in.tif", bands(), crs=crs), "-o", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "in.tif") as source, rasterio.open(tmp_path / "out.tif") as file:
        assert file.crs == source.crs and "47.5" in file.crs.to_proj4()


def test_control_points_and_polynomials_follow_too(infer, tmp_path):
    flags = "-o", tmp_path / "out.tif", "--argmax", "--region", "40,20,200,200"
    points = [
        GroundControlPoint(row, column, column / 7, -row / 9)
        for row, column in [(20, 40), (100, 400), (300, 0)]
    ]
    infer("strided", write(tmp_path / "in.tif", bands(), gcps=points, crs="EPSG:4326"), *flags)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert [(point.row, point.col) for point in file.gcps[0]] == [(0, 0), (20, 90), (70, -10)]

    term = np.eye(20).tolist()
    scene = RPC(0, 1, 45, 1, term[0], term[2], 150, 150, 9, 1, term[0], term[1], 205, 205)
    infer("strided", write(tmp_path / "in.tif", bands(), rpcs=scene), *flags)
    with (
        rasterio.open(tmp_path / "out.tif") as file,
        RPCTransformer(file.rpcs) as after,
        RPCTransformer(scene) as before,
    ):
        assert after.xy(5, 7, offset="ul") == pytest.approx(before.xy(40, 68, offset="ul"))


@pytest.mark.parametrize("missing", [np.nan, -9999, -3.4028234663852886e38])
def test_no_data_in_floating_point_spoils_no_neighbour(infer, tmp_path, missing):
    values = bands(dtype=np.float32)
    values[:, 100:120, 50:90] = missing
    infer("unet", write(tmp_path / "in.tif", values, nodata=missing), "-o", tmp_path / "y.npy")
    assert np.isfinite(np.load(tmp_path / "y.npy")).all()
    infer("same", tmp_path / "in.tif", "-o", tmp_path / "out.tif", "--region", "60,90,99,99")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert np.isnan(file.nodata)
        got = file.read()
    values[:, 100:120, 50:90] = np.nan
    np.testing.assert_array_equal(got, values[:, 90:189, 60:159])


@pytest.mark.parametrize("name", ["strided", "halved"])
def test_no_data_on_a_coarser_grid(infer, tmp_path, name):
    values = bands()
    values[:, 40:80, 200:] = 7
    infer(name, write(tmp_path / "in.tif", values, nodata=7), "-o", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        step = int(file.res[0] / 10)
        want = np.zeros(file.shape, bool)
        want[40 // step : 80 // step, 200 // step : (410 - step // 2 - 1) // step + 1] = True
        np.testing.assert_array_equal(file.read_masks(1) == 0, want)


@pytest.mark.parametrize("layout", [{"tiled": True}, {}, {"tiled": True, "interleave": "band"}])
def test_a_sparse_file(infer, tmp_path, layout):
    profile = {"dtype": "uint16", "nodata": 9, "sparse_ok": True, "transform": NORTH_UP, **layout}
    with rasterio.open(tmp_path / "in.tif", "w", "GTiff", 700, 600, 4, **profile) as file:
        file.write(bands(100, 90) + 10, window=Window(300, 280, 90, 100))
    assert 0 in tifffile.TiffFile(tmp_path / "in.tif").pages[0].databytecounts
    infer("same", tmp_path / "in.tif", "-o", tmp_path / "y.npy")
    with rasterio.open(tmp_path / "in.tif") as file:
        want = file.read(masked=True).filled(0).astype(np.float32)
    assert_close(np.load(tmp_path / "y.npy")[0], want)
    infer("same", tmp_path / "in.tif", "-o", tmp_path / "y.npy", "--region", "290,270,300,50")
    assert_close(np.load(tmp_path / "y.npy")[0], want[:, 270:320, 290:590])


def test_each_image_of_a_batch_keeps_its_own_place(tmp_path):
    add_model(tmp_path / "models", "same", identity("n, 4, h, w"))
    grids = [NORTH_UP, NORTH_UP @ Affine.translation(64, 0)]
    files = [
        write(tmp_path / "in.tif", bands(), transform=grid, nodata=0).read_bytes() for grid in grids
    ]
    with serve(tmp_path / "models") as server:
        results = server.infer("same", files, argmax=True, encoding="tiff")
    for result, grid in zip(results, grids, strict=True):
        with rasterio.MemoryFile(result) as memory, memory.open() as file:
            assert (file.transform, file.nodata) == (grid, 255)


def test_inspect_takes_the_file(repository, tmp_path):
    scene = write(tmp_path / "in.tif", bands())
    report = json.loads(command("inspect", repository / "unet", scene, "--json").stdout)
    assert report["outputs"][0]["shape"] == [1, 3, 300, 410]
    assert "padded" in report["preprocessing"] and report["estimated_seconds"] > 0
    assert report["disk_bytes"] == 0 and report["devices"][0]["peak_bytes"] > 0
    assert "estimate" in command("inspect", repository / "unet", scene).stdout
    assert "image file" in command("inspect", repository / "unet", "--level", 1, status=2).stderr


def test_what_would_be_spooled_is_known_before_any_work(tmp_path):
    source = model(
        "(float[1,4,h,w] x) => (float[1,4,h,w] y) { m = GlobalAveragePool(x) y = Sub(x, m) }"
    )
    net = add_model(tmp_path, "net", source)
    scene = write(tmp_path / "in.tif", np.ones((4, 3000, 3000), np.uint8), compress="deflate")
    flags = "--device-memory-limit", "8MiB"
    report = json.loads(command("inspect", net, scene, "--json", *flags).stdout)
    assert report["disk_bytes"] == 4 * 3000 * 3000 - (24 << 20)
    error = command(
        "infer", net, scene, "-o", tmp_path / "y.tif", *flags, "--max-spill-bytes", "9MiB", status=1
    ).stderr
    assert "--max-spill-bytes" in error and "NCHW" not in error
