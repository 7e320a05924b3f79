"""Which other files are read along with a raster, and which never are."""

import socket

import numpy as np
import pytest
import rasterio
import tifffile
from harness import add_model, assert_refused, command, identity, serve
from image_files import NORTH_UP, hole, pixels, tiff_file, write_geotiff
from PIL import Image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RAW = "preprocess { value_range: RAW }"
GDAL_METADATA = 42112


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for channels in (1, 3):
        add_model(folder, f"raw{channels}", identity(f"n, {channels}, h, w"), image_pbtxt=RAW)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with serve(repository) as running:
        yield running


def naming_overviews(path):
    item = f'<Item name="OVERVIEW_FILE" domain="OVERVIEWS">{path}</Item>'
    tag = (GDAL_METADATA, "s", 0, f"<GDALMetadata>{item}</GDALMetadata>", True)
    return tiff_file(pixels(8, 8), extratags=[tag])


def test_a_file_cannot_make_gdal_open_another_or_a_url(server, repository, tmp_path):
    secret = tmp_path / "secret.tif"
    tifffile.imwrite(secret, pixels(4, 4))
    (tmp_path / "in.tif").write_bytes(naming_overviews(secret))
    with rasterio.open(tmp_path / "in.tif") as file:
        assert file.overviews(1) == [2]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = "http://{}:{}/a.tif".format(*listener.getsockname())
        for path in (
            secret,
            f"GTIFF_DIR:1:{secret}",
            f"/vsisubfile/0,{secret}",
            url,
            f"/vsicurl/{url}",
            f"/vsicurl?url={url}",
            f"/vsizip//vsicurl_streaming/{url}",
        ):
            file = naming_overviews(path)
            np.testing.assert_array_equal(server.infer("raw1", file)[0][0], pixels(8, 8))
            (tmp_path / "in.tif").write_bytes(file)
            job = repository / "raw1", tmp_path / "in.tif", "-o", tmp_path / "y.npy"
            assert "not a pyramid" in command("infer", *job, "--level", 1, status=1).stderr
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def virtual_raster(source):
    return f"""<VRTDataset rasterXSize="8" rasterYSize="8">
      <Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>
      <VRTRasterBand dataType="Byte" band="1">
        <SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource>
      </VRTRasterBand></VRTDataset>"""


def test_a_virtual_raster_is_read_neither_as_an_image_nor_as_a_sidecar(
    server, repository, tmp_path
):
    tifffile.imwrite(tmp_path / "in.zeros.tif", np.zeros((8, 8), np.uint8))
    file = virtual_raster(tmp_path / "in.zeros.tif").encode()
    assert_refused(lambda: server.infer("raw1", file), "INVALID_ARGUMENT", "not a JPEG")
    tifffile.imwrite(tmp_path / "in.tif", pixels(8, 8))
    (tmp_path / "in.tif.msk").write_text(virtual_raster("in.zeros.tif"))
    with rasterio.open(tmp_path / "in.tif") as source:
        assert not source.read_masks(1).any()
    job = repository / "raw1", tmp_path / "in.tif", "-o", tmp_path / "y.npy"
    assert "in.tif.msk" in command("infer", *job, status=1).stderr


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("in.tif", {"profile": "BASELINE", "tfw": "YES"}),
        ("in.png", {"driver": "PNG", "worldfile": "YES"}),
        ("in.jpg", {"driver": "JPEG", "internal_mask": "NO"}),
    ],
)
def test_a_file_on_the_command_line_has_its_sidecars(server, repository, tmp_path, name, profile):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        source = write_geotiff(tmp_path / name, pixels(3, 40, 50), mask=~hole(), **profile)
    assert (tmp_path / f"{name}.msk").exists() and (tmp_path / f"{name}.aux.xml").exists()
    before = sorted(tmp_path.iterdir())
    job = source, "-o", tmp_path / "out" / "mask.tif", "--argmax"
    command("infer", repository / "raw3", *job)
    with rasterio.open(tmp_path / "out" / "mask.tif") as mask:
        assert (mask.crs.to_epsg(), mask.transform) == (32633, NORTH_UP)
        np.testing.assert_array_equal(mask.read_masks(1) == 0, hole())
    assert sorted(tmp_path.iterdir()) == sorted([*before, tmp_path / "out"])
    assert f"not sent {name}.aux.xml" in command("infer", "raw3", *job, "--url", server.url).stderr


def test_a_world_file_alone_and_overviews_beside_the_file(repository, tmp_path):
    Image.fromarray(pixels(40, 50)).save(tmp_path / "in.tif")
    (tmp_path / "in.tfw").write_text("10\r\n0\r\n0\r\n-10\r\n500005\r\n4599995\r\n")
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(tmp_path / "in.tif", "r+") as file:
        file.build_overviews([2])
    assert (tmp_path / "in.tif.ovr").exists()
    command("infer", repository / "raw1", "in.tif", "-o", "y.tif", "--level", 1, cwd=tmp_path)
    with rasterio.open(tmp_path / "y.tif") as result:
        assert (result.shape, result.transform) == ((20, 25), NORTH_UP @ NORTH_UP.scale(2))
