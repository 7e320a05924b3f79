"""Models that run on tiles: blended maps, and objects in a scene."""

import itertools
import json

import numpy as np
import onnxruntime
import pytest
import zarr
from convserve_client import Client
from detectors import detector, from_ultralytics, yolo
from harness import add_model, assert_close, classifier, model, noise, serve
from image_files import NORTH_UP, write_geotiff
from image_jobs import RAW, infer_with
from PIL import Image
from rasterio.warp import transform


def placed_net(tile, batch="1", stride=1):
    """A table of positions and each tile's own statistics tie it to its size."""
    sizes, rank = ", ".join(map(str, tile)), len(tile)
    return model(
        f"""(float[{batch}, 3, {sizes}] x) => (float[{batch}, 2, {", ".join("ijk"[:rank])}] y) {{
          n = InstanceNormalization(x, scale, scale) p = Add(n, places)
          y = Conv<pads={[1] * 2 * rank}, strides={[stride] * rank}>(p, w)
        }}""",
        scale=noise(3),
        places=noise(1, 3, *tile),
        w=noise(2, 3, *[3] * rank),
    )


def sliding_window(source, x, tile, overlap=0.25, blend="GAUSSIAN", stride=1):
    """From the definition in docs/tiles.md, for [channels, ...]."""
    session = onnxruntime.InferenceSession(source.SerializeToString())
    batch = session.get_inputs()[0].shape[0]
    missing = [max(side - length, 0) for side, length in zip(tile, x.shape[1:], strict=True)]
    padded = np.pad(x, [(0, 0)] + [(m // 2, m - m // 2) for m in missing])
    bells = [
        np.exp(-(((np.arange(side) - (side - 1) / 2) / (side / 8)) ** 2) / 2)[stride // 2 :: stride]
        for side in tile
    ]
    weights = np.maximum(np.prod(np.meshgrid(*bells, indexing="ij"), 0), 1e-3) ** (
        blend == "GAUSSIAN"
    )
    sums = np.zeros((3, *np.array(padded.shape[1:]) // stride))
    starts = [
        [*range(0, length - side, int(side * (1 - overlap))), length - side]
        for side, length in zip(tile, padded.shape[1:], strict=True)
    ]
    for start in itertools.product(*starts):
        box = (slice(None), *(slice(at, at + side) for at, side in zip(start, tile, strict=True)))
        (y,) = session.run(
            None, {"x": np.stack([padded[box]] * (batch if isinstance(batch, int) else 1))}
        )
        place = [slice(part.start // stride, part.stop // stride) for part in box[1:]]
        sums[:, *place] += np.concatenate([y[0] * weights, weights[None]])
    kept = [
        slice(m // 2 // stride, m // 2 // stride + length // stride)
        for m, length in zip(missing, x.shape[1:], strict=True)
    ]
    return np.float32(sums[:2] / sums[2])[:, *kept]


@pytest.mark.parametrize(
    ("size", "tile", "batch", "overlap", "blend", "stride"),
    [
        ((101, 150), (32, 24), "1", 0.25, "GAUSSIAN", 1),
        ((101, 150), (32, 24), "n", 0.6, "CONSTANT", 1),
        ((64, 75), (32, 24), "3", 0, "GAUSSIAN", 1),
        ((21, 75), (32, 24), "n", 0.5, "GAUSSIAN", 1),
        ((101, 150), (32, 24), "n", 0.3, "GAUSSIAN", 2),
        ((21, 30, 9), (8, 12, 16), "n", 0.25, "GAUSSIAN", 1),
        ((20, 30, 40), (8, 12, 16), "1", 0.5, "CONSTANT", 2),
    ],
)
def test_tiles_are_blended_by_the_rule(tmp_path, size, tile, batch, overlap, blend, stride):
    net, x = placed_net(tile, batch, stride), noise(3, *size)
    zarr.create_array(tmp_path / "x.zarr", data=x)
    np.save(tmp_path / "x.npy", np.stack([x, x]) if batch == "n" else np.stack([x] * int(batch)))
    want = sliding_window(net, x, tile, overlap, blend, stride)
    for name in ("x.npy", "x.zarr"):
        config = f"{RAW} tiles {{ overlap: {overlap} blend: {blend} }}"
        infer_with(tmp_path, net, config, tmp_path / name, "-o", tmp_path / "y.npy")
        for sample in np.load(tmp_path / "y.npy"):
            assert_close(sample, want)


def test_a_server_takes_any_size_for_a_model_with_tiles(tmp_path):
    net, x = placed_net((32, 32), "n"), noise(3, 300, 410)
    add_model(tmp_path / "models", "net", net, image_pbtxt=RAW + "tiles {}")
    want, scene = sliding_window(net, x, (32, 32)), write_geotiff(tmp_path / "x.tif", x)
    with serve(tmp_path / "models") as server, Client(server.url) as client:
        assert list(server.client.get_model_metadata("net").inputs[0].shape) == [-1, 3, -1, -1]
        for result in (
            server.infer("net", x[None]),
            server.infer("net", scene.read_bytes()),
            client.infer("net", x[None]).output,
            client.infer("net", scene).output,
        ):
            assert_close(result[0], want)
        assert server.infer("net", scene.read_bytes(), argmax=True).shape == (1, 300, 410)


@pytest.mark.parametrize(
    ("net", "config", "cause"),
    [
        (placed_net((32, 32)), "", "`tiles`"),
        (placed_net((32, 32)), "tiles { size: [16, 16] }", "suits [32,32]"),
        (placed_net((32, 32)), "tiles { overlap: 1 }", "overlap"),
        (classifier("n, 3, h, w"), "tiles {}", "give a `size`"),
        (classifier(), "tiles {}", "cannot be blended"),
    ],
)
def test_what_cannot_run_on_tiles_is_refused(tmp_path, net, config, cause):
    scene = write_geotiff(tmp_path / "x.tif", noise(3, 50, 60))
    assert (
        cause in infer_with(tmp_path, net, config, scene, "-o", tmp_path / "y.npy", status=1).stderr
    )


def test_a_failure_far_into_the_scene_leaves_nothing(tmp_path):
    scene = write_geotiff(tmp_path / "x.tif", noise(3, 3000, 300))
    scene.write_bytes(scene.read_bytes()[:-100_000])
    said = infer_with(
        tmp_path, placed_net((32, 32)), "tiles {}", scene, "-o", tmp_path / "y.npy", status=1
    )
    assert "cut short" in said.stderr
    assert not (tmp_path / "y.npy").exists()


def outline_finder():
    """For each of its three channels, the hull of the pixels that are set, as a row."""
    ramp = np.arange(64, dtype=np.float32)
    return model(
        """(float[n, 3, 64, 64] x) => (float[n, 3, 6] y) {
          columns = ReduceMax<axes=[2], keepdims=0>(x)
          rows = ReduceMax<axes=[3], keepdims=0>(x)
          a = Mul(columns, down) b = Mul(rows, down) c = Mul(columns, up) d = Mul(rows, up)
          e = ReduceMax<axes=[2]>(a) f = ReduceMax<axes=[2]>(b)
          left = Sub(side, e) top = Sub(side, f)
          right = ReduceMax<axes=[2]>(c) bottom = ReduceMax<axes=[2]>(d)
          score = ReduceMax<axes=[2]>(rows)
          none = Sub(score, score) class = Add(none, classes)
          y = Concat<axis=2>(left, top, right, bottom, score, class)
        }""",
        down=64 - ramp,
        up=ramp + 1,
        side=np.float32(64),
        classes=np.float32([[0], [1], [2]]),
    )


@pytest.mark.parametrize("overlap", [0, 0.1, 0.25, 0.6])
def test_an_object_on_any_seam_comes_once_and_whole(tmp_path, overlap):
    random = np.random.default_rng(0)
    scene, want = np.zeros((1700, 1500, 3), np.uint8), []
    for row, column, kind in np.ndindex(6, 5, 3):
        left, top = np.array([column, row]) * 280 + random.integers(0, 64, 2)
        width, height = random.integers(3, random.choice([20, 140]), 2)
        scene[top : top + height, left : left + width, kind] = 255
        want.append([kind, left, top, left + width, top + height])
    Image.fromarray(scene).save(tmp_path / "x.png")
    config = f"tiles {{ overlap: {overlap} }} postprocess {{ objects {{ layout: ROWS }} }}"
    infer_with(tmp_path, outline_finder(), config, tmp_path / "x.png", "-o", tmp_path / "y.json")
    found = json.loads((tmp_path / "y.json").read_text())["objects"]
    assert sorted([one["index"], *one["box"]] for one in found) == sorted(want)


def with_a_tail():
    return detector(
        "float[k, 6] y",
        """all = Concat<axis=2>(corners, best, class) table = Squeeze(all, axis0)
        is_found = Greater(best, half) flags = Reshape(is_found, line)
        y = Compress<axis=0>(table, flags)""",
        images="1, ",
        half=np.float32(0.5),
        line=[-1],
    )


@pytest.mark.parametrize(
    ("net", "config"),
    [(from_ultralytics(yolo()), ""), (with_a_tail(), "postprocess { objects { layout: ROWS } }")],
)
def test_objects_come_as_geojson(tmp_path, net, config):
    values, corners = np.zeros((3, 160, 208), np.uint8), [(8, 8), (48, 56), (152, 200)]
    for row, column in corners:
        values[0, row : row + 8, column : column + 8] = 255
    infer_with(
        tmp_path,
        net,
        config + "tiles {}",
        write_geotiff(tmp_path / "x.tif", values),
        "-o",
        tmp_path / "y.geojson",
    )
    rings = [
        one["geometry"]["coordinates"][0]
        for one in json.loads((tmp_path / "y.geojson").read_text())["features"]
    ]
    for ring, (row, column) in zip(rings, corners, strict=True):
        x, y = NORTH_UP * (column + np.array([0, 0, 8, 8, 0]), row + np.array([0, 8, 8, 0, 0]))
        np.testing.assert_allclose(
            ring, np.transpose(transform("EPSG:32633", "EPSG:4326", x, y)), atol=1e-7, rtol=0
        )
    Image.new("RGB", (99, 99)).save(tmp_path / "x.png")
    said = infer_with(
        tmp_path,
        net,
        config + "tiles {}",
        tmp_path / "x.png",
        "-o",
        tmp_path / "y.geojson",
        status=1,
    )
    assert "no grid on the map" in said.stderr


def test_tiles_without_data_are_skipped(tmp_path):
    """The model sees a box in any tile that it is given."""
    values = np.zeros((3, 192, 192), np.uint8)
    values[:, 70, 130] = 1
    config = RAW + "tiles { overlap: 0 } postprocess { objects { layout: ROWS } }"
    net = model(
        """(float[1, 3, 64, 64] x) => (float[1, 1, 6] y) {
          m = ReduceMin<keepdims=0>(x) y = Add(m, row)
        }""",
        row=np.float32([[[20, 20, 30, 30, 0.9, 0]]]),
    )
    for no_data, boxes in [(None, 9), (0, 1)]:
        scene = write_geotiff(tmp_path / "x.tif", values, nodata=no_data)
        found = json.loads(infer_with(tmp_path, net, config, scene, "--json").stdout)["objects"]
        assert len(found) == boxes
    assert found[0]["box"] == [148, 84, 158, 94]
