"""A result lies where its scene does, in the same coordinate system."""

import numpy as np
import pytest
import rasterio
from harness import add_model, assert_refused, command, identity, serve
from image_files import NORTH_UP, opened, pixels, tiff_file, write_geotiff
from rasterio.control import GroundControlPoint

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RAW = "preprocess { value_range: RAW }"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for channels in (1, 3, 4):
        add_model(folder, f"raw{channels}", identity(f"n, {channels}, h, w"), image_pbtxt=RAW)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with serve(repository) as running:
        yield running


def test_a_grid_is_for_the_pixels_as_they_are_stored(server):
    grid = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 500_000, 4_600_000, 0))]
    file = tiff_file(pixels(5, 7), extratags=[*grid, (274, "H", 1, 6)])
    with opened(server.infer("raw1", file, encoding="tiff")[0]) as result:
        assert result.transform == NORTH_UP
        np.testing.assert_array_equal(result.read(1), pixels(5, 7))


def test_a_georeferenced_jpeg_2000_scene(server, tmp_path):
    values = pixels(4, 300, 200, dtype=np.uint16) >> 1
    lossless = {"reversible": "YES", "quality": 100, "blockxsize": 128, "blockysize": 128}
    path = write_geotiff(tmp_path / "in.jp2", values, driver="JP2OpenJPEG", nbits=15, **lossless)
    with opened(server.infer("raw4", path.read_bytes(), encoding="tiff")[0]) as result:
        assert (result.crs.to_epsg(), result.transform) == (32633, NORTH_UP)
        np.testing.assert_array_equal(result.read(), values)
    assert_refused(lambda: server.infer("raw3", path.read_bytes()), "INVALID_ARGUMENT", "4 bands")


@pytest.mark.parametrize(
    "crs",
    [
        "EPSG:4326",
        "EPSG:2263",
        "EPSG:32633+5773",
        "ESRI:54009",
        "+proj=geos +h=35786023 +lon_0=-75 +sweep=x +ellps=GRS80",
        "+proj=utm +zone=32 +ellps=intl +towgs84=-87,-98,-121",
        'LOCAL_CS["site",UNIT["metre",1]]',
    ],
)
def test_the_result_has_the_same_coordinate_system(server, tmp_path, crs):
    file = write_geotiff(tmp_path / "in.tif", pixels(1, 4, 5), crs=crs).read_bytes()
    with opened(file) as source, opened(server.infer("raw1", file, encoding="tiff")[0]) as result:
        assert source.crs is not None
        assert (result.crs, result.transform) == (source.crs, source.transform)


def test_control_points_of_a_point_sampled_image_stay_put(server, tmp_path):
    points = [
        GroundControlPoint(row, column, column, -row) for row, column in [(1, 1), (0, 4), (3, 0)]
    ]
    tags = {"AREA_OR_POINT": "Point"}
    file = write_geotiff(
        tmp_path / "in.tif", pixels(1, 4, 5), tags, gcps=points, crs="EPSG:4326"
    ).read_bytes()
    with opened(file) as source, opened(server.infer("raw1", file, encoding="tiff")[0]) as result:
        assert [(p.row, p.col) for p in result.gcps[0]] == [(p.row, p.col) for p in source.gcps[0]]


def test_a_coordinate_system_that_geotiff_cannot_hold_is_not_dropped(repository, tmp_path):
    crs = "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +o_lon_p=0 +lon_0=18 +datum=WGS84"
    source = write_geotiff(tmp_path / "in.tif", pixels(1, 4, 5), crs=crs)
    refusal = command("infer", repository / "raw1", source, "-o", tmp_path / "y.tif", status=1)
    assert "cannot hold the image's coordinate system" in refusal.stderr


def test_gdals_settings_in_the_environment_change_nothing(repository, tmp_path):
    values = pixels(1, 40, 50)
    source = write_geotiff(tmp_path / "in.tif", values, compress="deflate")
    settings = {"GDAL_GEOREF_SOURCES": "NONE", "PROJ_DATA": str(tmp_path), "PROJ_LIB": "/"}
    command("infer", repository / "raw1", source, "-o", tmp_path / "y.tif", env=settings)
    with rasterio.open(tmp_path / "y.tif") as result:
        assert (result.crs.to_epsg(), result.transform) == (32633, NORTH_UP)
