"""Zarr stores, written and read back by zarr-python."""

import itertools

import numpy as np
import pytest
import rasterio
import zarr
from convserve_client import Client
from harness import add_model, assert_close, command, identity, noise, serve
from image_files import NORTH_UP, hole, pixels, write_geotiff
from image_jobs import RAW, infer_with, volume_net, volume_result

SAME = identity("1, 3, h, w")


def level_of(store):
    return zarr.open_group(store, mode="r")["0"]


def save_ome(path, values, version):
    """Two levels of t, c, z, y and x."""
    group = zarr.create_group(path, zarr_format=version)
    units = {"t": "millisecond", "z": "micrometer", "y": "nanometer", "x": "nanometer"}
    pyramid = {
        "axes": [{"name": a} | ({"unit": units[a]} if a in units else {}) for a in "tczyx"],
        "datasets": [],
    }
    for step in (1, 2):
        group.create_array(f"s{step}", data=values[..., ::step, ::step], chunks=(1, 1, 3, 8, 8))
        scale = {"type": "scale", "scale": [500, 1, 2, 250 * step, 250 * step]}
        pyramid["datasets"].append({"path": f"s{step}", "coordinateTransformations": [scale]})
    group.attrs.update(
        {"ome": {"multiscales": [pyramid]}} if version == 3 else {"multiscales": [pyramid]}
    )
    return path


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "compressors": {"id": "blosc", "cname": "lz4"}},
        {"zarr_format": 2, "compressors": None, "order": "F"},
        {
            "zarr_format": 2,
            "compressors": {"id": "gzip"},
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        },
        {"zarr_format": 3},
        {"zarr_format": 3, "compressors": zarr.codecs.BloscCodec()},
        {"zarr_format": 3, "shards": (2, 64, 64)},
    ],
)
def test_each_way_to_store_an_array_gives_its_values(tmp_path, options):
    values = pixels(3, 70, 600, dtype=np.uint16)
    values[:, 32:64, :64] = 7
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(2, 32, 32), fill_value=7, **options)
    version = options["zarr_format"]
    infer_with(
        tmp_path,
        SAME,
        RAW,
        f"{tmp_path}/a.zarr/",
        "-o",
        f"{tmp_path}/y.zarr/",
        "--zarr-format",
        version,
    )
    assert level_of(tmp_path / "y.zarr").metadata.zarr_format == version
    np.testing.assert_array_equal(level_of(tmp_path / "y.zarr"), values)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_keeps_its_axes_and_sizes(tmp_path, version):
    values = noise(2, 3, 4, 20, 12)
    store = save_ome(tmp_path / "a.zarr", values, version)
    infer_with(tmp_path, volume_net(3), RAW, store, "--level", 1, "-o", tmp_path / "y.zarr")
    want = [volume_result(volume_net(3), x[..., ::2, ::2]) for x in values]
    assert_close(level_of(tmp_path / "y.zarr")[:], np.stack(want))
    (pyramid,) = zarr.open_group(tmp_path / "y.zarr").attrs["ome"]["multiscales"]
    assert [axis["name"] for axis in pyramid["axes"]] == list("tczyx")
    assert [axis.get("unit") for axis in pyramid["axes"]] == ["second", None] + ["micrometer"] * 3
    assert pyramid["datasets"][0]["coordinateTransformations"][0]["scale"] == [0.5, 1, 2, 0.5, 0.5]
    infer_with(tmp_path, SAME, RAW, store, "-o", tmp_path / "y.zarr")
    np.testing.assert_array_equal(level_of(tmp_path / "y.zarr"), values)


def test_axes_come_from_names_or_else_from_the_model(tmp_path):
    job = [tmp_path / "a.zarr", "-o", tmp_path / "y.npy"]
    for shape, names, order in [
        ((9, 8, 3), None, (2, 0, 1)),
        ((3, 8, 3), ("x", "y", "band"), (2, 1, 0)),
    ]:
        zarr.create_array(job[0], data=noise(*shape), dimension_names=names, overwrite=True)
        infer_with(tmp_path, SAME, RAW, *job)
        np.testing.assert_array_equal(np.load(job[2])[0], noise(*shape).transpose(order))
    zarr.create_array(job[0], data=noise(3, 8, 3), overwrite=True)
    assert "ambiguous" in infer_with(tmp_path, SAME, RAW, *job, status=1).stderr


@pytest.mark.parametrize(
    ("damage", "cause"), [(None, "no fill value"), (0, "empty"), (9, "damaged")]
)
@pytest.mark.parametrize("compressors", ["auto", None])
def test_a_lost_chunk_leaves_no_result(tmp_path, damage, cause, compressors):
    zarr.create_array(
        tmp_path / "a.zarr",
        data=noise(3, 20, 20),
        chunks=(3, 8, 8),
        fill_value=None,
        zarr_format=2,
        compressors=compressors,
    )
    chunk = tmp_path / "a.zarr/0.2.1"
    chunk.unlink() if damage is None else chunk.write_bytes(chunk.read_bytes()[:damage])
    said = infer_with(tmp_path, SAME, RAW, tmp_path / "a.zarr", "-o", tmp_path / "y.zarr", status=1)
    assert cause in said.stderr
    assert not list(tmp_path.glob("y.*"))


@pytest.mark.parametrize("version", [2, 3])
def test_a_masks_place_and_holes_survive(tmp_path, version):
    values = np.where(hole(), 0, pixels(3, 40, 50) | 1).astype(np.uint8)
    scene = write_geotiff(tmp_path / "a.tif", values, nodata=0)
    infer_with(
        tmp_path, SAME, "", scene, "--argmax", "-o", tmp_path / "m.zarr", "--zarr-format", version
    )
    mask = level_of(tmp_path / "m.zarr")
    np.testing.assert_array_equal(mask, np.where(hole(), mask.fill_value, values.argmax(0)))
    infer_with(
        tmp_path, identity("1, 1, h, w"), "", tmp_path / "m.zarr", "-o", tmp_path / "back.tif"
    )
    for name in [f"{tmp_path}/back.tif"] + [f'ZARR:"{tmp_path}/m.zarr":/0'] * (version == 2):
        with rasterio.open(name) as file:
            assert (file.crs.to_epsg(), file.transform) == (32633, NORTH_UP)


def test_only_an_earlier_result_is_replaced(tmp_path):
    zarr.create_group(tmp_path / "mine.zarr").create_array("0", data=noise(3, 8, 9))
    said = infer_with(
        tmp_path, SAME, RAW, tmp_path / "mine.zarr/0", "-o", tmp_path / "mine.zarr", status=2
    )
    assert "would overwrite an input" in said.stderr
    (tmp_path / "mine.zarr/notes.txt").write_text("keep")
    scene = write_geotiff(tmp_path / "a.tif", pixels(3, 8, 8))
    assert (
        "not replaced"
        in infer_with(tmp_path, SAME, RAW, scene, "-o", tmp_path / "mine.zarr", status=1).stderr
    )
    assert level_of(tmp_path / "mine.zarr").shape == (3, 8, 9)


def test_a_server_gives_a_store_and_takes_none(tmp_path):
    add_model(tmp_path / "models", "same", SAME, image_pbtxt=RAW)
    scene = write_geotiff(tmp_path / "a.tif", pixels(3, 520, 30))
    with serve(tmp_path / "models") as server, Client(server.url) as client:
        command("infer", "same", scene, "-o", tmp_path / "a.zarr", "--url", server.url)
        for _ in range(2):
            client.infer("same", scene, tmp_path / "b.zarr", encoding="zarr2")
        said = command(
            "infer",
            "same",
            tmp_path / "a.zarr",
            "-o",
            tmp_path / "y.npy",
            "--url",
            server.url,
            status=1,
        )
    assert "without --url" in said.stderr
    for name in "ab":
        np.testing.assert_array_equal(level_of(tmp_path / f"{name}.zarr"), pixels(3, 520, 30))
    assert not list(tmp_path.glob("*.partial*"))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_transposed_chunks_are_read_exactly_or_refused(tmp_path, order):
    codec, values = zarr.codecs.TransposeCodec(order=order), noise(3, 16, 16)
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(3, 8, 8), filters=[codec])
    is_cycle = order in [(1, 2, 0), (2, 0, 1)]
    said = infer_with(
        tmp_path, SAME, RAW, tmp_path / "a.zarr", "-o", tmp_path / "y.npy", status=is_cycle
    )
    assert (
        "transposed" in said.stderr
        if is_cycle
        else (np.load(tmp_path / "y.npy")[0] == values).all()
    )


@pytest.mark.parametrize("version", [2, 3])
def test_an_array_as_xarray_writes_it_has_its_place_values_and_holes(tmp_path, version):
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=version)

    def put(name, values, axes, fill_value=None, **attributes):
        names = {"dimension_names": axes} if version == 3 else {}
        attributes |= {"_ARRAY_DIMENSIONS": axes} if version == 2 else {}
        group.create_array(name, data=values, fill_value=fill_value, attributes=attributes, **names)

    stored = np.where(hole(), -9999, pixels(3, 40, 50).astype(np.int16))
    marker = {"fill_value": -9999} if version == 2 else {"_FillValue": -9999}
    put(
        "image",
        stored,
        ["band", "y", "x"],
        scale_factor=0.5,
        add_offset=3,
        grid_mapping="where",
        **marker,
    )
    put("x", 500_005.0 + 10 * np.arange(50), ["x"])
    put("y", 4_599_995.0 - 10 * np.arange(40), ["y"])
    put("where", np.array(0), [], crs_wkt=rasterio.CRS.from_epsg(32633).to_wkt())
    infer_with(
        tmp_path,
        SAME,
        RAW + "postprocess { value_range: RAW }",
        tmp_path / "a.zarr/image",
        "-o",
        tmp_path / "y.tif",
    )
    with rasterio.open(tmp_path / "y.tif") as file:
        assert (file.crs.to_epsg(), file.transform) == (32633, NORTH_UP)
        np.testing.assert_array_equal(file.read(), np.where(hole(), np.nan, stored * 0.5 + 3))
