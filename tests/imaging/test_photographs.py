"""Upscaling, with files written and read back by Pillow and pypng."""

import struct

import numpy as np
import png
import pytest
import tifffile
from harness import add_model, model, noise, saved
from image_jobs import inferring, padded_result, planes
from PIL import Image, ImageCms, ImageOps

# As Real-ESRGAN's model for twice the size: it packs cells of 2x2, and takes BGR.
UPSCALER = model(
    """(float[1, 3, h, w] x) => (float[1, 3, a, b] y) {
      packed = SpaceToDepth<blocksize=2>(x) a = Conv<pads=[1,1,1,1]>(packed, first)
      b = LeakyRelu<alpha=0.2>(a) c = Resize(b, , four) d = Conv<pads=[1,1,1,1]>(c, last)
      base = Resize<mode="linear">(x, , two) y = Add(base, d)
    }""",
    first=noise(8, 12, 3, 3) / 10,
    last=noise(3, 8, 3, 3, seed=1) / 20,
    four=np.float32([1, 1, 4, 4]),
    two=np.float32([1, 1, 2, 2]),
)
BGR = "preprocess { bands: [2, 1, 0] } postprocess { bands: [2, 1, 0] }"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ORIENTATION, MAKE, DETAILS, TAKEN, GPS, LATITUDE = 0x0112, 0x010F, 0x8769, 0x9003, 0x8825, 2
AREA, XMP, BODY_SERIAL, DNG_SERIAL = 0x1C, 0x02BC, 0xA431, 0xC62F
# Also the lens's serial number, the owner, the image's own number, and the maker's note.
PRIVATE = {
    BODY_SERIAL: "private 1",
    0xA435: "private 2",
    0xA430: "private 3",
    0xA420: "private 4",
    0x927C: b"private note",
}


def upscaled(pixels, white):
    y = padded_result(UPSCALER, planes(pixels[..., ::-1], white), 2)[0, ::-1].transpose(1, 2, 0)
    assert y.min() < 0 and y.max() > 1
    return y.clip(0, 1)


@pytest.fixture(scope="module", params=["local", "remote"])
def infer(request, tmp_path_factory):
    repository = tmp_path_factory.mktemp("photographs")
    add_model(repository, "upscale", UPSCALER, image_pbtxt=BGR)
    with inferring(request.param, repository, "--device-memory-limit", "2MiB") as run:
        yield run


@pytest.fixture
def photograph(tmp_path):
    exif = Image.Exif()
    exif.update({ORIENTATION: 6, MAKE: "Camera (test) works", 0x011A: 300, 0x011B: 300, 0x0128: 2})
    exif.get_ifd(DETAILS)[TAKEN] = "2024:05:06 07:08:09"
    exif.get_ifd(GPS)[LATITUDE] = (47.0, 30.0, 1.5)
    exif.get_ifd(GPS)[AREA] = b"ASCII\0\0\0private road"
    exif.get_ifd(DETAILS).update(PRIVATE)
    exif.update({DNG_SERIAL: "private 5", XMP: b"<private/>"})
    cells = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
    picture = Image.fromarray(cells).resize((301, 183), Image.Resampling.BICUBIC)
    picture.save(tmp_path / "in.jpg", exif=exif, icc_profile=PROFILE, dpi=(300, 300))
    return tmp_path / "in.jpg"


@pytest.mark.parametrize("name", ["out.png", "out.jpg", "out.tif"])
def test_it_comes_out_upright_with_its_profile_and_exif(infer, photograph, tmp_path, name):
    infer("upscale", photograph, "-o", tmp_path / name)
    result = Image.open(tmp_path / name)
    want = upscaled(np.asarray(ImageOps.exif_transpose(Image.open(photograph))), 255) * 255
    assert result.size == (366, 602) and result.info["icc_profile"] == PROFILE
    error = np.abs(np.asarray(result) - want)
    assert error.mean() < 4 if name == "out.jpg" else error.max() < 0.501
    assert result.info["dpi"] == pytest.approx((600, 600), abs=0.1)
    exif = result.getexif()
    assert exif.get(ORIENTATION, 1) == 1
    if name != "out.tif":
        assert exif[MAKE] == "Camera (test) works"
        assert exif.get_ifd(DETAILS)[TAKEN] == "2024:05:06 07:08:09"


@pytest.mark.parametrize("name", ["out.png", "out.jpg", "out.tif"])
def test_it_does_not_say_where_it_was_taken_or_with_whose_camera(infer, photograph, tmp_path, name):
    infer("upscale", photograph, "-o", tmp_path / name)
    assert not Image.open(tmp_path / name).getexif().get_ifd(GPS)
    assert b"private" not in (tmp_path / name).read_bytes()


def test_it_has_no_thumbnail_of_the_original(infer, tmp_path):
    thumbnail = saved(Image.new("RGB", (8, 8)), "JPEG", comment=b"the original")
    # One entry in the first directory, and the thumbnail's place and length in the second.
    first = struct.pack("<H HHII I", 1, ORIENTATION, 3, 1, 1, 26)
    second = struct.pack("<H HHII HHII I", 2, 0x201, 4, 1, 56, 0x202, 4, 1, len(thumbnail), 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + first + second + thumbnail
    Image.new("RGB", (20, 10)).save(tmp_path / "in.jpg", exif=exif)
    infer("upscale", tmp_path / "in.jpg", "-o", tmp_path / "out.jpg")
    assert b"the original" not in (tmp_path / "out.jpg").read_bytes()


@pytest.mark.parametrize("name", ["out.png", "out.jpg"])
def test_the_location_is_kept_when_asked_for(infer, photograph, tmp_path, name):
    infer("upscale", photograph, "-o", tmp_path / name, "--keep-location")
    exif = Image.open(tmp_path / name).getexif()
    assert exif.get_ifd(GPS)[LATITUDE] == (47, 30, 1.5)
    assert exif.get_ifd(DETAILS)[BODY_SERIAL] == "private 1"


@pytest.mark.parametrize("name", ["out.png", "out.jpg"])
def test_a_scans_resolution_needs_no_exif(infer, tmp_path, name):
    Image.new("RGB", (20, 10)).save(tmp_path / "in.tif", dpi=(150, 150))
    infer("upscale", tmp_path / "in.tif", "-o", tmp_path / name)
    assert Image.open(tmp_path / name).info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_a_mask_has_neither(infer, photograph, tmp_path):
    infer("upscale", photograph, "-o", tmp_path / "mask.png", "--argmax")
    mask = Image.open(tmp_path / "mask.png")
    assert "icc_profile" not in mask.info and not mask.getexif()


@pytest.mark.parametrize("name", ["out.png", "out.tif"])
def test_sixteen_bits_in_and_out(infer, tmp_path, name):
    pixels = np.random.default_rng(0).integers(0, 65536, (90, 70, 3), np.uint16)
    png.from_array(pixels.reshape(90, -1), "RGB;16").save(tmp_path / "in.png")
    infer("upscale", tmp_path / "in.png", "-o", tmp_path / name, "--bit-depth", 16)
    if name == "out.png":
        got = np.array(list(png.Reader(filename=tmp_path / name).read()[2])).reshape(180, 140, 3)
    else:
        got = tifffile.imread(tmp_path / name)
    assert got.dtype == np.uint16 and np.abs(got - upscaled(pixels, 65535) * 65535).max() < 0.6


@pytest.mark.parametrize(
    ("name", "flags", "phrase"),
    [
        ("y.jpg", (), "JPEG holds 8 bits"),
        ("y.png", ("--argmax",), "mask"),
        ("y.npy", (), "encoded"),
    ],
)
def test_where_a_depth_cannot_be_chosen(infer, photograph, tmp_path, name, flags, phrase):
    done = infer("upscale", photograph, "-o", tmp_path / name, "--bit-depth", 16, *flags, status=1)
    assert phrase in done.stderr
