"""Files written by other libraries, read back through an Identity model."""

import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import png
import pytest
from harness import add_model, assert_refused, identity, saved, serve
from image_files import pixels, tiff_file
from PIL import Image, ImageOps
from tritonclient.utils import InferenceServerException

pillow_heif.register_heif_opener()

ORIENTATION = 274


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    for channels in (1, 3, 4, 6):
        add_model(repository, str(channels), identity(f"n, {channels}, h, w"))
    add_model(
        repository, "raw", identity("n, 1, h, w"), image_pbtxt="preprocess { value_range: RAW }"
    )
    with serve(repository, "--max-image-pixels", 1_000_000) as running:
        yield running


def assert_decodes(server, file, want, white=255, levels=0.01):
    want = np.atleast_3d(np.asarray(want))
    got = server.infer(str(want.shape[2]), file)[0].transpose(1, 2, 0) * white
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=levels, rtol=0)


def picture(width=24, height=16):
    return Image.fromarray(pixels(height, width, 3))


def as_pillow_sees(file, mode="RGB"):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert(mode)


def png_file(rows, width, **options):
    buffer = io.BytesIO()
    png.Writer(width, len(rows), **options).write(buffer, rows.reshape(len(rows), -1).tolist())
    return buffer.getvalue()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation(server, kind, endian, orientation):
    exif = Image.Exif()
    exif.endian, exif[ORIENTATION] = endian, orientation
    file = saved(picture(), kind, exif=exif.tobytes(), lossless=True)
    assert_decodes(server, file, as_pillow_sees(file), levels=1.01 if kind == "JPEG" else 0.01)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *[("PNG", mode) for mode in ("1", "L", "LA", "P", "RGBA")],
        *[("TIFF", mode) for mode in ("1", "L", "LA", "P", "RGBA", "CMYK")],
        *[("JPEG", mode) for mode in ("L", "CMYK")],
        *[("BMP", mode) for mode in ("1", "L", "P", "RGB", "RGBA")],
        *[("GIF", mode) for mode in ("L", "P", "RGBA")],
        *[("JPEG2000", mode) for mode in ("L", "LA", "RGB", "RGBA")],
        ("WEBP", "RGBA"),
    ],
)
@pytest.mark.parametrize("wanted", ["L", "RGB"])
def test_every_mode_converts_as_in_pillow(server, kind, mode, wanted):
    # In a TIFF, a pixel whose alpha is 0 is a hole.
    source = Image.fromarray(np.maximum(pixels(9, 17, 4), 1)).convert(mode)
    file = saved(source, kind, lossless=True)
    assert_decodes(server, file, as_pillow_sees(file).convert(wanted), levels=1.01)


@pytest.mark.parametrize("stored", ["CMYK", "YCCK"])
def test_adobe_jpeg_inks(server, stored):
    inverted_red = np.full((16, 16, 4), (255, 0, 0, 255), np.uint8)
    file = imagecodecs.jpeg8_encode(inverted_red, 100, colorspace="CMYK", outcolorspace=stored)
    assert_decodes(server, bytes(file), np.full((16, 16, 3), (255, 0, 0)), levels=2)


def test_sixteen_bits_are_scaled_not_clipped(server):
    grey = np.uint16([[0, 256, 32768, 65535]])
    colour = np.repeat(grey[..., None], 3, axis=2)
    for file in (png_file(grey, 4, bitdepth=16), png_file(colour, 4, bitdepth=16, greyscale=False)):
        assert_decodes(server, file, colour, white=65535)
        assert_decodes(server, file, grey, white=65535)


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_shallow_png(server, depth):
    values = pixels(3, 9) % 2**depth
    assert_decodes(server, png_file(values, 9, bitdepth=depth), values, white=2**depth - 1)


def test_interlaced_and_progressive_files_equal_plain_ones(server):
    values = pixels(9, 9, 3)
    assert_decodes(server, png_file(values, 9, greyscale=False, interlace=True), values)
    plain, progressive = (
        saved(picture(65, 47), "JPEG", progressive=flag) for flag in (False, True)
    )
    np.testing.assert_array_equal(server.infer("3", progressive), server.infer("3", plain))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize(
    "storage", [{"rowsperstrip": 5}, {"tile": (16, 16)}], ids=["strips", "tiles"]
)
def test_deep_tiff_in_every_storage_layout(server, storage, planes, orientation):
    values = pixels(21, 37, 3, dtype=np.uint16)
    file = tiff_file(
        values.transpose(2, 0, 1) if planes == "separate" else values,
        photometric="rgb",
        planarconfig=planes,
        extratags=[(ORIENTATION, "H", 1, orientation)],
        **storage,
    )
    positions = Image.fromarray(np.arange(21 * 37, dtype=np.int32).reshape(21, 37))
    positions.getexif()[ORIENTATION] = orientation
    upright = values.reshape(-1, 3)[np.asarray(ImageOps.exif_transpose(positions))]
    assert_decodes(server, file, upright, white=65535)


@pytest.mark.parametrize(
    "options",
    [
        {"byteorder": ">"},
        {"bigtiff": True},
        {"compression": "lzw"},
        {"compression": "zlib", "predictor": 2},
    ],
    ids=str,
)
def test_tiff_variants(server, options):
    values = pixels(5, 7, 3, dtype=np.uint16)
    assert_decodes(server, tiff_file(values, **options), values, white=65535)


def test_other_band_counts_pass_through_untouched(server):
    rgba = pixels(5, 7, 4)
    assert_decodes(server, saved(Image.fromarray(rgba), "PNG"), rgba)
    for bands in (4, 6):
        values = pixels(5, 7, bands, dtype=np.uint16)
        file = tiff_file(values, photometric="minisblack", planarconfig="contig")
        assert_decodes(server, file, values, white=65535)
    assert_refused(lambda: server.infer("3", file), "INVALID_ARGUMENT", "6 bands", "`bands`")
    assert_refused(
        lambda: server.infer("4", saved(picture(), "PNG")), "INVALID_ARGUMENT", "3 bands"
    )


@pytest.mark.parametrize(
    "values", [np.int16([[-3000, 7]]), np.uint16([[0, 60000]]), np.float32([[-0.5, 1e6]])]
)
def test_raw_keeps_the_files_values(server, values):
    np.testing.assert_array_equal(server.infer("raw", tiff_file(values))[0, 0], values)


def test_an_animation_gives_its_first_frame(server):
    red, blue = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    assert_decodes(
        server, saved(red, "WEBP", save_all=True, append_images=[blue], lossless=True), red
    )


def test_harmless_bytes_do_not_spoil_a_jpeg(server):
    file = saved(picture(), "JPEG")
    tables = file.index(b"\xff\xdb")
    for odd in (
        file + b"trailer",
        file[:tables] + b"\0\0" + file[tables:],
        file[:-2] + b"\0" * 99 + file[-2:],
    ):
        np.testing.assert_array_equal(server.infer("3", odd), server.infer("3", file))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", {"progressive": True}),
        *[(kind, {}) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "JPEG2000", "AVIF")],
    ],
)
def test_a_cut_file_is_an_error(server, kind, options):
    file = saved(picture(256, 256), kind, **options)
    for length in (0, 3, 20, len(file) // 10, len(file) // 2, len(file) - 100):
        assert_decodes(server, saved(Image.new("L", (256, 256), 9), "PNG"), np.full((256, 256), 9))
        assert_refused(lambda length=length: server.infer("3", file[:length]), "INVALID_ARGUMENT")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_cut_jpeg_is_an_error_even_with_its_end_marker(server, progressive):
    file = saved(picture(256, 256), "JPEG", progressive=progressive)
    mended = file[: len(file) // 2] + b"\xff\xd9"
    assert_refused(lambda: server.infer("3", mended), "INVALID_ARGUMENT", "cut short")


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_tiled_planes_of_any_type_and_cut_ones(server, dtype):
    values = (pixels(6, 40, 50) // 2).astype(dtype)
    options = {"photometric": "minisblack", "planarconfig": "separate", "tile": (32, 16)}
    file = tiff_file(values, compression="zlib", **options)
    white = 1 if dtype == np.float32 else np.iinfo(dtype).max
    assert_decodes(server, file, values.transpose(1, 2, 0), white=white)
    assert_refused(lambda: server.infer("6", file[:-50]), "INVALID_ARGUMENT", "cut short")


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_a_phones_photograph_is_turned_once(server, kind, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    file = saved(
        picture(3, 2).resize((96, 64)),
        kind,
        exif=exif.tobytes(),
        quality=95,
        chroma=444,
        subsampling="4:4:4",
    )
    want = as_pillow_sees(file)
    assert want.size == ((64, 96) if orientation == 6 else (96, 64))
    assert_decodes(server, file, want, levels=2.01)


@pytest.mark.parametrize("kind", ["avif", "jpeg2k"])
def test_twelve_bits_keep_their_values(server, kind):
    values = pixels(64, 64, dtype=np.uint16) >> 4
    options = {"level": 100} if kind == "avif" else {"reversible": True}
    file = bytes(getattr(imagecodecs, f"{kind}_encode")(values, bitspersample=12, **options))
    assert_decodes(server, file, values, white=4095)
    if kind == "jpeg2k":
        np.testing.assert_array_equal(server.infer("raw", file)[0, 0], values)


def test_an_error_has_no_words_from_another_request(server):
    files = [
        saved(picture(256, 256), kind)[:-900] for kind in ("PNG", "JPEG", "WEBP", "GIF", "TIFF")
    ]

    def error_for(file):
        with pytest.raises(InferenceServerException) as caught:
            server.infer("3", file)
        return caught.value.message()

    alone = [error_for(file) for file in files]
    assert len(set(alone)) == len(files)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(error_for, files * 40)) == alone * 40


def bitmap(width, height, bits, compression, data, masks=(0, 0, 0, 0), palette=b""):
    info = struct.pack("<IiiHHI20x4I52x", 108, width, height, 1, bits, compression, *masks)
    start = 14 + len(info) + len(palette)
    return b"BM" + struct.pack("<I4xI", start + len(data), start) + info + palette + data


@pytest.mark.parametrize("height", [4, -4])
@pytest.mark.parametrize(
    ("bits", "masks", "mode"),
    [
        (16, (0xF800, 0x7E0, 0x1F, 0), "RGB"),
        (32, (0xFF000000, 0xFF0000, 0xFF00, 0), "RGB"),
        (32, (0xFF, 0xFF00, 0xFF0000, 0xFF000000), "RGBA"),
        (32, (0xFF0000, 0xFF00, 0xFF, 0xFF000000), "RGBA"),
    ],
)
def test_a_bitmaps_bit_fields(server, bits, masks, mode, height):
    file = bitmap(6, height, bits, 3, pixels(4, 6, bits // 8).tobytes(), masks)
    assert_decodes(server, file, as_pillow_sees(file, mode))
    assert_refused(lambda: server.infer("3", file[:-1]), "INVALID_ARGUMENT", "cut short")


def test_a_run_length_bitmap_is_refused_before_it_is_expanded(server):
    file = bitmap(30000, 30000, 8, 1, b"\xff\x01" * 99, palette=bytes(1024))
    assert_refused(lambda: server.infer("3", file), "RESOURCE_EXHAUSTED", "run-length")


def test_other_formats_are_not_parsed(server):
    for file in (saved(picture(), "PPM"), saved(picture(), "PDF"), b"<svg/>"):
        assert_refused(lambda file=file: server.infer("3", file), "INVALID_ARGUMENT", "not a JPEG")


def test_a_huge_image_is_refused_from_its_header(server):
    file = bytearray(saved(picture(), "PNG"))
    file[16:24] = struct.pack(">II", 60000, 50000)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    phrases = "60000x50000", "--max-image-pixels"
    assert_refused(lambda: server.infer("3", bytes(file)), "RESOURCE_EXHAUSTED", *phrases)
    batch = [saved(Image.new("L", (600, 600)), "PNG")] * 3
    assert_refused(lambda: server.infer("3", batch), "RESOURCE_EXHAUSTED", "--max-image-pixels")


@pytest.mark.parametrize("compression", ["zlib", "lzw", "jpeg"])
@pytest.mark.parametrize("layout", [{"tile": (32, 32)}, {"rowsperstrip": 16}])
def test_a_tiff_that_has_lost_a_tile_or_strip_is_an_error(server, layout, compression):
    pixels = np.random.default_rng(0).integers(0, 9, (150, 130, 3), dtype=np.uint8)
    file = tiff_file(pixels, compression=compression, **layout)
    eighth = len(file) // 8
    for damaged in (file[:-eighth], file[: -3 * eighth] + b"\xff" * 2 * eighth + file[-eighth:]):
        assert_refused(lambda f=damaged: server.infer("3", f), "INVALID_ARGUMENT", "damaged")
