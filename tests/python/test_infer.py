"""convserve.infer, which takes the arguments of the client's."""

import inspect
import json

import convserve
import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from convserve_client import Client
from detectors import assert_finds_both, from_ultralytics, picture, yolo
from harness import add_model, assert_close, classifier, noise, onnxruntime_result, times
from image_files import NORTH_UP, pixels, write_geotiff
from image_jobs import assert_same_classes
from large_models import endless, local_net

VALUES = pixels(3, 300, 410)
WANT = onnxruntime_result(local_net(), x=VALUES[None] / np.float32(255))


@pytest.fixture
def net(tmp_path):
    return add_model(tmp_path, "net", local_net())


def test_it_has_every_argument_of_the_clients():
    theirs = list(inspect.signature(Client.infer).parameters)[1:]
    assert list(inspect.signature(convserve.infer).parameters)[: len(theirs)] == theirs


def test_files_bytes_arrays_and_maps_go_in_and_out(net, tmp_path):
    scene, x = write_geotiff(tmp_path / "a.tif", VALUES), VALUES[None] / np.float32(255)
    np.save(tmp_path / "x.npy", x)
    zarr.create_array(tmp_path / "x.zarr", data=VALUES)
    session = convserve.InferenceSession(net)
    for source in (
        scene,
        scene.read_bytes(),
        x,
        tmp_path / "x.npy",
        np.load(tmp_path / "x.npy", "r"),
        tmp_path / "x.zarr",
    ):
        assert_close(convserve.infer(session, source).output, WANT)
    target = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.float32, WANT.shape)
    assert convserve.infer(net, {"x": x}, {"y": target}).output is target
    assert_close(np.asarray(target), WANT)

    seen = []
    result = convserve.infer(net, scene, tmp_path / "m.tif", argmax=True, progress=seen.append)
    assert "410x300" in result.preprocessing
    assert seen[-1] == 1
    with rasterio.open(result.output) as mask:
        assert mask.transform == NORTH_UP
        assert_same_classes(mask.read(1), WANT[0])
    convserve.infer(net, scene, tmp_path / "y.zarr", region=(5, 6, 70, 80))
    assert_close(zarr.open_array(tmp_path / "y.zarr/0")[:], WANT[0, :, 6:86, 5:75])


def test_classes_objects_and_versions(tmp_path):
    scores = convserve.infer(
        add_model(tmp_path, "c", classifier()), noise(1, 3, 8, 8), classification=2
    )
    assert scores.output.shape == (1, 2)
    picture().save(tmp_path / "a.png")
    detector = add_model(tmp_path, "d", from_ultralytics(yolo()))
    assert_finds_both(convserve.infer(detector, tmp_path / "a.png", objects=True).objects)
    convserve.infer(detector, tmp_path / "a.png", tmp_path / "found.json")
    assert_finds_both(json.loads((tmp_path / "found.json").read_text())["objects"])
    tifffile.imwrite(tmp_path / "two.tif", np.stack([np.zeros_like(picture()), picture()]))
    nothing, both = convserve.infer(detector, tmp_path / "two.tif", objects=True).objects
    assert nothing == []
    assert_finds_both(both)
    for version in (1, 2):
        add_model(tmp_path, "times", times(version), version)
    assert [
        convserve.infer(tmp_path / "times", np.float32([1]), version=v).output for v in (1, "")
    ] == [1, 2]


def test_a_job_that_is_stopped_leaves_no_file(net, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convserve.infer(net, noise(1, 3, 2000, 2000), tmp_path / "y.npy", progress=interrupt)
    with pytest.raises(convserve.Error, match="not done in") as caught:
        convserve.infer(
            add_model(tmp_path, "slow", endless()[0]),
            noise(1, 32, 112, 112),
            tmp_path / "y.npy",
            timeout=0.1,
        )
    assert caught.value.code == "DEADLINE_EXCEEDED"
    assert not list(tmp_path.glob("y.*"))
