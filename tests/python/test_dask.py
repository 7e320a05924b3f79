"""One image in blocks, which must equal the whole image's result."""

import contextlib
import os
import signal

import convserve
import convserve.dask
import dask
import distributed
import numpy as np
import pytest
import zarr
from convserve.blocks import Mosaic
from harness import ROOT, add_model, assert_close, classifier, model, noise
from image_files import hole, pixels, write_geotiff
from image_jobs import unet
from large_models import IMAGE, barrier_net, centring_net, local_net
from rasterio.crs import CRS

VALUES = noise(3, 150, 209) + np.linspace(0, 5, 209, dtype=np.float32)


def net(steps, output=IMAGE, **weights):
    return model(
        f"({IMAGE} x) => ({output} y) {{ a = Conv<pads=[1,1,1,1]>(x, w) {steps} }}",
        w=noise(4, 3, 3, 3),
        **weights,
    )


FOUR = "float[n, 4, i, j]"
NETS = {
    "local": local_net(),
    "padded": unet(3, 3, None, "corners"),
    "norm": barrier_net(),
    "centring": centring_net(),
    "coarse": net(
        "p = MaxPool<kernel_shape=[3,3], strides=[4,4]>(a) m = GlobalMaxPool(p) y = Div(p, m)", FOUR
    ),
    "excitation": net(
        "p = AveragePool<kernel_shape=[4,4], strides=[4,4]>(a) m = GlobalAveragePool(p) "
        "c = Conv(m, k) g = Sigmoid(c) e = Mul(a, g) y = InstanceNormalization(e, s, s)",
        FOUR,
        k=noise(4, 4, 1, 1) / 9,
        s=noise(4),
    ),
    "pyramid": net(
        "m = GlobalAveragePool(a) size = Shape(a) u = Resize(m, , , size) y = Add(a, u)", FOUR
    ),
    "groups": net(
        "g = Reshape(a, two) n = InstanceNormalization(g, s, s) "
        "size = Shape(a) y = Reshape(n, size)",
        FOUR,
        two=[0, 2, -1],
        s=noise(2),
    ),
    "strips": net(
        "r = ReduceMean<axes=[3]>(a) c = ReduceMax<axes=[2]>(a) p = Mul(r, c) y = Add(a, p)", FOUR
    ),
}


def level_of(store):
    return zarr.open_group(store, mode="r")["0"]


@pytest.fixture
def scene(tmp_path):
    return write_geotiff(tmp_path / "a.tif", VALUES, tiled=True)


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("block", [52, 149])
def test_blocks_give_the_whole_images_result(tmp_path, scene, name, block):
    file = add_model(tmp_path, "net", NETS[name])
    store = convserve.dask.infer(file, scene, tmp_path / "y.zarr", block=block)
    whole = convserve.infer(file, scene, tmp_path / "whole.zarr").output
    assert_close(level_of(store)[:], level_of(whole)[:])
    place = level_of(store).attrs
    assert place["spatial:transform"] == level_of(whole).attrs["spatial:transform"]
    assert CRS.from_wkt(place["proj:wkt2"]).to_epsg() == 32633
    np.testing.assert_array_equal(zarr.open_array(store / "x"), zarr.open_array(whole / "x"))
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_mask_keeps_its_holes(tmp_path, zarr_format):
    values = np.where(hole(), 0, pixels(3, 40, 50) | 1).astype(np.uint8)
    scene, file = (
        write_geotiff(tmp_path / "a.tif", values, nodata=0),
        add_model(tmp_path, "net", barrier_net()),
    )
    mask = level_of(
        convserve.dask.infer(
            file, scene, tmp_path / "y.zarr", block=16, argmax=True, zarr_format=zarr_format
        )
    )
    np.testing.assert_array_equal(mask[:] == mask.fill_value, hole())
    assert (
        mask[:]
        == level_of(convserve.infer(file, scene, tmp_path / "whole.zarr", argmax=True).output)
    ).mean() > 0.998


@pytest.mark.parametrize(
    ("source", "config", "cause"),
    [
        (net("y = Softmax<axis=2>(a)", FOUR), "", "Softmax"),
        (
            net("t = Transpose<perm=[0,1,3,2]>(a) m = MatMul(a, t) y = MatMul(m, a)", FOUR),
            "",
            "MatMul",
        ),
        (classifier("n, 3, h, w"), "", "image-shaped"),
        (local_net(), "preprocess { resize_shorter_side: 64 }", "resizing"),
        (local_net(), "tiles { size: [64, 64] }", "tiles"),
    ],
)
def test_what_cannot_be_split_is_refused_before_any_work(tmp_path, scene, source, config, cause):
    with pytest.raises(convserve.Error, match=cause):
        convserve.dask.infer(
            add_model(tmp_path, "net", source, image_pbtxt=config),
            scene,
            tmp_path / "y.zarr",
            block=64,
        )
    assert not list(tmp_path.glob("y.*"))


def test_an_interrupted_job_resumes_unless_its_files_have_changed(tmp_path, scene, monkeypatch):
    file, store, computed, compute = (
        add_model(tmp_path, "net", barrier_net()),
        tmp_path / "y.zarr",
        [],
        Mosaic.compute,
    )

    def run(stop_after=None):
        def counted(*arguments):
            if len(computed) == stop_after:
                raise KeyboardInterrupt
            computed.append(arguments)
            return compute(*arguments)

        computed.clear()
        monkeypatch.setattr(Mosaic, "compute", counted)
        with dask.config.set(scheduler="synchronous"), contextlib.suppress(KeyboardInterrupt):
            convserve.dask.infer(file, scene, store, block=64)
        return len(computed)

    run(stop_after=12 + 5)
    assert not store.exists()
    assert not list(tmp_path.glob("y.zarr.partial/*/chunks/**/zarr.json"))
    assert run() == 12 - 5
    assert_close(level_of(store)[:], convserve.infer(file, scene).output[0])
    run(stop_after=12 + 5)
    write_geotiff(scene, -VALUES)
    assert run() == 12 + 12
    assert_close(level_of(store)[:], convserve.infer(file, scene).output[0])


def die_once_in_the_middle_of_a_block(marker):
    put = Mosaic.put

    def dying(self, name, write):
        if name == "chunks/0/c/1/1/1" and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return put(self, name, write)

    Mosaic.put = dying


def test_a_killed_worker_changes_nothing(tmp_path, scene, monkeypatch):
    folders = [ROOT / "build/python", ROOT / "tests/python", ROOT / "tests/support"]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)))
    file = add_model(tmp_path, "net", barrier_net())
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.run(die_once_in_the_middle_of_a_block, tmp_path / "died")
        store = convserve.dask.infer(file, scene, tmp_path / "y.zarr", client=client, block=64)
    assert (tmp_path / "died").exists()
    assert_close(level_of(store)[:], convserve.infer(file, scene).output[0])
