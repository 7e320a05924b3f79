"""The pixels of GeoTIFFs and microscopes' TIFFs, against what GDAL and tifffile read in them."""

import io
import subprocess

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from harness import ROOT, add_model, assert_refused, identity, model, saved, serve
from image_files import (
    cut_before_directory,
    hole,
    opened,
    pixels,
    tiff_file,
    with_tag,
    write_geotiff,
)
from PIL import Image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RAW = "preprocess { value_range: RAW }"
NO_DATA = 42113
OWN_ARGMAX = "(float[1,3,h,w] x) => ({}[1,h,w] y) {{ a = ArgMax<axis=1, keepdims=0>(x) y = {} }}"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for channels in (1, 2, 3, 4):
        add_model(folder, f"raw{channels}", identity(f"n, {channels}, h, w"), image_pbtxt=RAW)
        add_model(folder, f"unit{channels}", identity(f"n, {channels}, h, w"))
    picks = "preprocess { value_range: RAW bands: [2] }"
    add_model(folder, "third", identity("n, 1, h, w"), image_pbtxt=picks)
    add_model(folder, "int64", model(OWN_ARGMAX.format("int64", "Identity(a)")))
    add_model(folder, "uint8", model(OWN_ARGMAX.format("uint8", "Cast<to=2>(a)")))
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with serve(repository, "--max-image-pixels", 70_000_000) as running:
        yield running


def seen(server, file, name="raw", channels=None, **parameters):
    """What the model is given, as [channels, rows, columns]."""
    return server.infer(f"{name}{channels or ''}", file, **parameters)[0]


def holes_in_result(server, name, file, **parameters):
    result = server.infer(name, file, encoding="tiff", threshold=0.5, **parameters)[0]
    with opened(result) as mask:
        return mask.read_masks(1) == 0


@pytest.mark.parametrize(
    ("marker", "tag", "dtype"),
    [
        (255, "255", np.uint8),
        (-128, "-128.0", np.int8),
        (65535, " +65535 ", np.uint16),
        (-32768, "-3.2768E4", np.int16),
        (2**32 - 1, "4294967295", np.uint32),
        (-(2**63), "-9223372036854775808", np.int64),
        (-9999.9, "-9999.9", np.float32),
        (2147483647, "2147483647", np.float32),
        (np.finfo(np.float32).min, "-3.40282e+38", np.float32),
        (np.finfo(np.float64).min, "-1.7976931348623157e+308", np.float64),
        (-np.inf, "-inf", np.float32),
        (np.nan, "1.#QNAN", np.float32),
        (np.nan, "-9999", np.float32),
        (np.nan, None, np.float64),
        (np.nan, None, np.float16),
    ],
)
def test_a_hole_is_zero_for_the_model_and_marked_in_the_result(server, marker, tag, dtype):
    values = (pixels(40, 50) % 100 + 1).astype(dtype)
    values[hole()] = marker
    file = tiff_file(values, extratags=[(NO_DATA, "s", 0, tag, True)] if tag else [])
    np.testing.assert_array_equal(seen(server, file, "raw1")[0], np.where(hole(), 0, values))
    np.testing.assert_array_equal(holes_in_result(server, "raw1", file), hole())


@pytest.mark.parametrize("layout", [{}, {"tiled": True, "blockxsize": 16, "blockysize": 16}])
@pytest.mark.parametrize("kind", ["mask", "alpha", "deep alpha", "values", "mask and value"])
def test_every_kind_of_mask_is_gdals(server, tmp_path, kind, layout):
    values = pixels(3, 40, 50) // 2 + 1
    options = {
        "mask": {"mask": ~hole()},
        "mask and value": {"mask": ~hole(), "nodata": int(values[0, 0, 0])},
        "values": {"tags": {"NODATA_VALUES": "200 201 202"}},
    }.get(kind, {"photometric": "RGB", "alpha": "YES"})
    if kind == "values":
        values[:, hole()] = np.uint8([200, 201, 202])[:, None]
    if "alpha" in kind:
        alpha = np.where(hole(), 0, pixels(40, 50) | 1)
        values = np.concatenate([values, alpha[None]]).astype("u2" if "deep" in kind else "u1")
    file = write_geotiff(tmp_path / "in.tif", values, **options, **layout).read_bytes()
    with opened(file) as source:
        np.testing.assert_array_equal(source.read_masks(1) == 0, hole())
    np.testing.assert_array_equal(seen(server, file, "raw3"), np.where(hole(), 0, values[:3]))
    np.testing.assert_array_equal(holes_in_result(server, "raw3", file), hole())
    part = holes_in_result(server, "raw3", file, image_region="20,17,25,20")
    np.testing.assert_array_equal(part, hole()[17:37, 20:45])


def test_a_level_has_its_own_mask(server, tmp_path):
    path = write_geotiff(tmp_path / "in.tif", pixels(1, 40, 50), mask=~hole())
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2])
    with rasterio.open(path, overview_level=0) as level:
        want = level.read_masks(1) == 0
    got = holes_in_result(server, "raw1", path.read_bytes(), image_level=1)
    assert want.any()
    np.testing.assert_array_equal(got, want)


def test_a_marker_in_one_channel(server, tmp_path):
    values = (pixels(3, 40, 50) // 2 + 1).astype(np.int16)
    values[2, hole()] = -9999
    file = write_geotiff(tmp_path / "in.tif", values, nodata=-9999).read_bytes()
    np.testing.assert_array_equal(seen(server, file, "raw3"), np.maximum(values, 0))
    assert not holes_in_result(server, "raw3", file).any()
    np.testing.assert_array_equal(holes_in_result(server, "third", file), hole())

    red = np.broadcast_to(np.uint8([255, 0, 0])[:, None, None], (3, 4, 5))
    file = write_geotiff(tmp_path / "in.tif", red, nodata=255).read_bytes()
    np.testing.assert_array_equal(seen(server, file, "raw3"), red)


def test_holes_show_in_every_encoding(server, tmp_path):
    values = np.where(hole(), 9, pixels(3, 40, 50) | 128).astype(np.uint8)
    file = write_geotiff(tmp_path / "in.tif", values, nodata=9).read_bytes()

    def result(**parameters):
        return np.asarray(Image.open(io.BytesIO(server.infer("unit3", file, **parameters)[0])))

    mask = result(encoding="png", argmax=True)
    np.testing.assert_array_equal(mask, np.where(hole(), 255, values.argmax(0)))
    np.testing.assert_array_equal(result(encoding="png")[..., 3], np.where(hole(), 0, 255))
    assert result(encoding="jpeg")[10:18, 12:30].max() < 40


@pytest.mark.parametrize("name", ["int64", "uint8"])
def test_a_models_own_classes_keep_class_zero_beside_holes(server, tmp_path, name):
    values = np.where(hole(), 0, pixels(3, 40, 50) | 1).astype(np.uint8)
    file = write_geotiff(tmp_path / "in.tif", values, nodata=0).read_bytes()
    with opened(server.infer(name, file, encoding="tiff")[0]) as result:
        classes = result.read(1, masked=True)
    np.testing.assert_array_equal(classes.mask, hole())
    np.testing.assert_array_equal(classes[~hole()], values.argmax(0)[~hole()])


def test_alpha_is_data_for_a_model_that_reads_it(server):
    values = pixels(40, 50, 4)
    values[hole(), 3] = 0
    file = tiff_file(values, photometric="rgb", extrasamples=["unassalpha"])
    np.testing.assert_array_equal(seen(server, file, "raw4"), values.transpose(2, 0, 1))
    assert not holes_in_result(server, "raw4", file).any()


def test_alpha_after_four_channels_of_data(server):
    values = pixels(40, 50, 5, dtype=np.uint16)
    values[..., 4] = np.where(hole(), 0, 65535)
    extras = [*["unspecified"] * 3, "unassalpha"]
    file = tiff_file(values, photometric="minisblack", planarconfig="contig", extrasamples=extras)
    np.testing.assert_array_equal(holes_in_result(server, "raw4", file), hole())


def test_premultiplied_colours_are_restored(server):
    file = tiff_file(np.uint8([[[50, 25, 0, 51]]]), photometric="rgb", extrasamples=["assocalpha"])
    np.testing.assert_allclose(seen(server, file, "unit3").ravel() * 255, [250, 125, 0], atol=0.01)


@pytest.mark.parametrize(
    ("stored", "photometric", "name"),
    [
        (2, "minisblack", "raw1"),
        (2, "minisblack", "raw3"),
        (3, "minisblack", "raw1"),
        (4, "rgb", "raw3"),
    ],
)
def test_a_channel_of_data_is_never_dropped(server, stored, photometric, name):
    extras = ["unspecified"] * (stored - (3 if photometric == "rgb" else 1))
    options = {"photometric": photometric, "planarconfig": "contig", "extrasamples": extras}
    file = tiff_file(pixels(8, 9, stored), **options)
    assert_refused(lambda: server.infer(name, file), "INVALID_ARGUMENT", f"{stored} bands")


@pytest.mark.parametrize("bits", [1, 3, 7, 10, 12, 14, 24])
@pytest.mark.parametrize("channels", [1, 3])
def test_odd_depths(server, tmp_path, bits, channels):
    dtype = np.min_scalar_type(2**bits - 1)
    values = (pixels(channels, 9, 21, dtype=np.uint32) % 2**bits).astype(dtype)
    file = write_geotiff(tmp_path / "in.tif", values, nbits=bits).read_bytes()
    np.testing.assert_array_equal(seen(server, file, "raw", channels), values)
    atol = 0.5 / 255 if bits < 8 else 1e-6
    np.testing.assert_allclose(
        seen(server, file, "unit", channels), values / (2**bits - 1), atol=atol
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_in_which_zero_is_white(server, dtype):
    values = pixels(9, 21, dtype=dtype)
    file = tiff_file(values, photometric="miniswhite")
    want = 1 - values / np.iinfo(dtype).max
    np.testing.assert_allclose(seen(server, file, "unit1")[0], want, atol=1e-6)
    np.testing.assert_array_equal(seen(server, file, "raw1")[0], values)


@pytest.mark.parametrize("kind", ["TIFF", "PNG", "BMP"])
def test_raw_gives_the_values_under_a_colour_table(server, kind):
    picture = Image.fromarray(pixels(20, 24))
    picture.putpalette(pixels(256, 3).tobytes())
    file = saved(picture, kind)
    np.testing.assert_array_equal(seen(server, file, "raw1")[0], picture)
    np.testing.assert_array_equal(
        seen(server, file, "raw3").transpose(1, 2, 0), picture.convert("RGB")
    )


def test_a_transparent_index_of_a_png_is_no_hole(server):
    picture = Image.fromarray(pixels(20, 24) % 5)
    picture.putpalette(pixels(5, 3).tobytes())
    np.testing.assert_array_equal(
        seen(server, saved(picture, "PNG", transparency=3), "raw1")[0], picture
    )


def test_lab_becomes_rgb(server):
    file = saved(Image.new("RGB", (8, 8), (200, 40, 90)).convert("LAB"), "TIFF")
    np.testing.assert_allclose(seen(server, file, "unit3")[:, 0, 0] * 255, [200, 40, 90], atol=14)


@pytest.mark.parametrize(
    ("axes", "shape", "kind"),
    [
        ("CYX", (3,), "ome"),
        ("CZYX", (3, 2), "ome"),
        ("ZCYX", (2, 3), "ome"),
        ("CTZYX", (3, 2, 4), "ome"),
        ("CYX", (3,), "imagej"),
        ("TZCYX", (2, 4, 3), "imagej"),
    ],
)
def test_channels_that_are_pages(server, axes, shape, kind):
    values = pixels(*shape, 20, 24, dtype=np.uint16)
    file = tiff_file(values, photometric="minisblack", metadata={"axes": axes}, **{kind: True})
    order = [axes.index(axis) for axis in "TZCYX" if axis in axes]
    want = values.transpose(order).reshape(-1, 3, 20, 24)
    np.testing.assert_array_equal(server.infer("raw3", file), want)
    np.testing.assert_array_equal(server.infer("third", file), want[:, 2:])
    assert_refused(lambda: server.infer("raw1", file), "INVALID_ARGUMENT", "3 bands")


@pytest.mark.parametrize("compression", ["zlib", "jpeg2000"])
def test_a_pyramid_of_channels(server, compression):
    values = pixels(2, 70, 90, dtype=np.uint16)
    options = {"tile": (32, 32), "compression": compression, "photometric": "minisblack"}
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer, ome=True) as writer:
        writer.write(values, subifds=1, metadata={"axes": "CYX"}, **options)
        writer.write(values[:, ::2, ::2], subfiletype=1, **options)
    np.testing.assert_array_equal(seen(server, buffer.getvalue(), "raw2"), values)
    level = seen(server, buffer.getvalue(), "raw2", image_level=1, image_region="30,5,10,29")
    np.testing.assert_array_equal(level, values[:, ::2, ::2][:, 5:34, 30:40])


def ome_file(planes, tiff_data, channels=2):
    xml = f"""<?xml version="1.0"?><!-- A comment -->
      <OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="this"><Image>
      <Pixels DimensionOrder="XYCZT" SizeC="{channels}" SizeZ="1" SizeT="1">{tiff_data}</Pixels>
      </Image></OME>"""
    return tiff_file(planes, photometric="minisblack", description=xml, metadata=None)


def test_ome_xml_says_which_page_is_which(server):
    planes = pixels(2, 5, 6)
    swapped = '<TiffData FirstC="0" IFD="1"/><TiffData FirstC="1" IFD="0"/>'
    np.testing.assert_array_equal(seen(server, ome_file(planes, swapped), "raw2"), planes[::-1])
    elsewhere = """<TiffData FirstC="0" IFD="0"><UUID FileName="a.tif">other</UUID></TiffData>
      <TiffData FirstC="1" IFD="0"><UUID FileName="b.tif">this</UUID></TiffData>"""
    np.testing.assert_array_equal(seen(server, ome_file(planes, elsewhere), "raw1"), planes[:1])
    assert_refused(
        lambda: server.infer("raw2", ome_file(planes, "<")), "INVALID_ARGUMENT", "OME-XML"
    )


@pytest.mark.parametrize("split", ["images", "times"])
def test_a_later_file_of_a_data_set_gives_its_own_channels(server, split):
    def runs(file, time):
        return "".join(
            f'<TiffData FirstC="{c}" FirstT="{time}" IFD="{c}"><UUID>{file}</UUID></TiffData>'
            for c in range(2)
        )

    between = '</Pixels></Image><Image><Pixels DimensionOrder="XYCZT" SizeC="2">'
    later = between + runs("this", 0) if split == "images" else runs("this", 1)
    planes = pixels(2, 5, 6)
    np.testing.assert_array_equal(
        seen(server, ome_file(planes, runs("other", 0) + later), "raw2"), planes
    )


def test_descriptions_that_do_not_match_the_pages(server):
    rgb = pixels(5, 6, 3)
    as_bio_formats = tiff_file(rgb, description="ImageJ=\nimages=3\nchannels=3", metadata=None)
    np.testing.assert_array_equal(seen(server, as_bio_formats, "raw3"), rgb.transpose(2, 0, 1))

    planes = pixels(2, 5, 6)
    in_latin_1 = ome_file(planes, "").replace(b"A comment", "1 µm wide".encode("latin-1"))
    np.testing.assert_array_equal(seen(server, in_latin_1, "raw2"), planes)

    converted = ome_file(planes[0], "", channels=3)
    np.testing.assert_array_equal(seen(server, converted, "raw1"), planes[:1])
    assert_refused(lambda: server.infer("raw3", converted), "INVALID_ARGUMENT", "only the first of")


def smooth(height=70, width=90):
    return np.asarray(Image.fromarray(pixels(4, 5, 3)).resize((width, height), Image.BICUBIC))


def tiff_of_tiles(values, encode, compression, side=32):
    """Each tile is a whole file of another format, under an RGB tag."""
    padded = np.pad(
        values, [(0, -values.shape[0] % side), (0, -values.shape[1] % side), (0, 0)], "edge"
    )
    tiles = [
        bytes(encode(padded[y : y + side, x : x + side]))
        for y in range(0, len(padded), side)
        for x in range(0, padded.shape[1], side)
    ]
    options = {"shape": values.shape, "dtype": values.dtype, "tile": (side, side)}
    file = tiff_file(iter(tiles), compression="zlib", photometric="rgb", **options)
    return with_tag(file, "Compression", compression)


@pytest.mark.parametrize("compression", [33003, 33004, 33005, 34712])
@pytest.mark.parametrize("container", ["J2K", "JP2"])
def test_jpeg_2000_tiles(server, compression, container):
    def encode(tile):
        return imagecodecs.jpeg2k_encode(tile, reversible=True, codecformat=container)

    file = tiff_of_tiles(smooth(), encode, compression)
    np.testing.assert_array_equal(seen(server, file, "raw3").transpose(1, 2, 0), smooth())
    assert_refused(lambda: server.infer("raw3", file[:-99]), "INVALID_ARGUMENT", "cut short")


@pytest.mark.parametrize("quality", ["Q=90", "lossless"])
def test_jpeg_2000_tiles_from_libvips(server, tmp_path, quality):
    Image.fromarray(smooth()).save(tmp_path / "in.png")
    result = f"out.tif[tile,compression=jp2k,{quality}]"
    subprocess.run(
        [ROOT / ".deps/toolchain/bin/vips", "copy", "in.png", result], cwd=tmp_path, check=True
    )
    got = seen(server, (tmp_path / "out.tif").read_bytes(), "raw3")
    np.testing.assert_allclose(got.transpose(1, 2, 0), smooth(), atol=5)


def test_jpeg_2000_tiles_of_ycbcr(server):
    def encode(tile):
        return imagecodecs.jpeg2k_encode(tile, reversible=True, codecformat="J2K", mct=False)

    ycbcr = np.asarray(Image.fromarray(smooth()).convert("YCbCr"))
    got = seen(server, tiff_of_tiles(ycbcr, encode, 33003), "raw3")
    np.testing.assert_allclose(got.transpose(1, 2, 0), smooth(), atol=3)


@pytest.mark.parametrize(
    "options", [{"subsampling": "4:4:4"}, {"subsampling": "4:2:0"}, {"keep_rgb": True}], ids=str
)
def test_jpeg_tiles_under_an_rgb_tag(server, options):
    def encode(tile):
        return saved(Image.fromarray(tile), "JPEG", quality=98, **options)

    got = seen(server, tiff_of_tiles(smooth(), encode, 7), "raw3")
    assert np.abs(got.transpose(1, 2, 0) - smooth()).mean() < 2


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_one_large_compressed_strip(server, planes):
    rows = np.arange(4300, dtype=np.uint8)[:, None, None] + np.uint8([0, 1, 2])
    values = np.broadcast_to(rows, (4300, 4300, 3))
    stored = values.transpose(2, 0, 1) if planes == "separate" else values
    options = {"compression": "zlib", "compressionargs": {"level": 1}, "rowsperstrip": 4300}
    file = tiff_file(stored, photometric="rgb", planarconfig=planes, **options)
    got = seen(server, file, "raw3", image_region="4290,3000,10,1300")
    np.testing.assert_array_equal(got.transpose(1, 2, 0), values[3000:, 4290:])


def test_a_tile_past_the_limit_is_refused_from_the_header(server):
    file = tiff_file(pixels(16, 16), tile=(16, 16), compression="zlib")
    file = with_tag(with_tag(file, "TileWidth", 16384), "TileLength", 16384)
    assert_refused(lambda: server.infer("raw1", file), "RESOURCE_EXHAUSTED", "one of its tiles")


def test_what_cannot_be_read_exactly_is_refused(server, tmp_path):
    masked = write_geotiff(tmp_path / "in.tif", pixels(1, 40, 50), mask=~hole()).read_bytes()
    for file, cause in [
        (cut_before_directory(masked, 1), "cut short"),
        (tiff_file(np.complex64([[1j]])), "complex"),
        (with_tag(tiff_file(pixels(4, 4)), "Compression", 34661), "compression 34661"),
    ]:
        assert_refused(lambda f=file: server.infer("raw1", f), "INVALID_ARGUMENT", cause)
