"""NIfTI volumes, written and read back by NiBabel."""

import gzip

import nibabel
import numpy as np
import pytest
from convserve_client import Client
from harness import add_model, assert_close, identity, model, noise, onnxruntime_result, serve
from image_jobs import RAW, assert_same_classes, infer_with, volume_net, volume_result
from web import call

VOXELS = (noise(21, 14, 9) * 30).astype(np.int16)
AFFINE = np.array([[0, -0.8, 0, 90], [0.6, 0, 0, -120], [0, 0, -2.5, -60], [0, 0, 0, 1]])


def save_scan(path, voxels=VOXELS, kind=nibabel.Nifti1Image, order="<", scaling=(None, None)):
    scan = kind(voxels, AFFINE, kind.header_class(endianness=order), dtype=voxels.dtype)
    scan.set_qform(AFFINE, 1)
    scan.header.set_slope_inter(*scaling)
    scan.to_filename(path)
    return path


@pytest.mark.parametrize(
    ("name", "dtype", "kind", "order"),
    [
        ("a.nii", "i2", nibabel.Nifti1Image, "<"),
        ("a.nii.gz", "i2", nibabel.Nifti1Image, ">"),
        ("a.nii", "f8", nibabel.Nifti2Image, ">"),
        ("a.nii.gz", "i8", nibabel.Nifti2Image, "<"),
    ],
)
def test_voxels_are_scaled_and_the_result_lies_on_the_scan(tmp_path, name, dtype, kind, order):
    scan = save_scan(tmp_path / name, VOXELS.astype(dtype), kind, order, scaling=(0.5, -3))
    said = infer_with(tmp_path, volume_net(), "", scan, "-o", tmp_path / f"result{name}").stderr
    result = nibabel.load(tmp_path / f"result{name}")
    want = volume_result(volume_net(), (VOXELS * 0.5 - 3).T[None])
    assert_close(np.asarray(result.dataobj), want.T)
    np.testing.assert_allclose([result.get_qform(), result.get_sform()], [AFFINE] * 2, atol=1e-5)
    assert "padded by reflection to [10,14,22]" in said


def test_a_model_may_see_the_axes_as_monai_has_them(tmp_path):
    scan = save_scan(tmp_path / "a.nii")
    infer_with(
        tmp_path,
        volume_net(),
        "preprocess { voxel_order: XYZ }",
        scan,
        "--argmax",
        "-o",
        tmp_path / "m.nii",
    )
    mask = nibabel.load(tmp_path / "m.nii")
    assert mask.get_data_dtype() == np.uint8
    assert_same_classes(np.asarray(mask.dataobj), volume_result(volume_net(), VOXELS[None]))
    np.testing.assert_allclose(mask.affine, AFFINE, atol=1e-5)


@pytest.mark.parametrize("order", ["ZYX", "XYZ"])
def test_a_coarser_result_has_larger_voxels(tmp_path, order):
    scan = save_scan(tmp_path / "a.nii", VOXELS[:20, :, :8])
    infer_with(
        tmp_path,
        volume_net(stride=2),
        f"preprocess {{ voxel_order: {order} }}",
        scan,
        "-o",
        tmp_path / "y.nii",
    )
    result = nibabel.load(tmp_path / "y.nii")
    assert result.shape == (10, 7, 4, 2)
    halving = np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 2, 0.5], [0, 0, 0, 1]])
    np.testing.assert_allclose(
        [result.get_qform(), result.get_sform()], [AFFINE @ halving] * 2, atol=1e-5
    )


def test_the_fourth_axis_is_what_the_model_takes(tmp_path):
    voxels = noise(8, 6, 4, 3)
    scan, result = save_scan(tmp_path / "a.nii.gz", voxels), tmp_path / "y.nii"
    infer_with(tmp_path, volume_net(3), RAW, scan, "-o", result)
    assert_close(np.asarray(nibabel.load(result).dataobj), volume_result(volume_net(3), voxels.T).T)
    infer_with(tmp_path, volume_net(1), RAW, scan, "-o", result)
    times = np.stack([volume_result(volume_net(1), x[None]) for x in voxels.T], axis=1)
    assert_close(np.asarray(nibabel.load(result).dataobj), times.T)
    assert (
        "times or channels"
        in infer_with(tmp_path, volume_net(2), RAW, scan, "-o", result, status=1).stderr
    )


def test_a_flat_model_runs_on_each_slice(tmp_path):
    infer_with(
        tmp_path,
        identity("1, 1, h, w"),
        "",
        save_scan(tmp_path / "a.nii.gz"),
        "-o",
        tmp_path / "out",
    )
    np.testing.assert_array_equal(nibabel.load(tmp_path / "out/a.nii.gz").get_fdata(), VOXELS)


def test_a_model_of_one_size_takes_another_only_if_its_config_says_how(tmp_path):
    net, scan = volume_net(sizes="8, 14, 20"), save_scan(tmp_path / "a.nii", VOXELS[:20, :, :8])
    infer_with(tmp_path, net, "", scan, "-o", tmp_path / "y.nii")
    want = onnxruntime_result(net, x=np.float32(VOXELS[:20, :, :8].T[None, None]))
    assert_close(np.asarray(nibabel.load(tmp_path / "y.nii").dataobj), want[0].T)
    other = save_scan(tmp_path / "b.nii")
    assert (
        "`tiles`" in infer_with(tmp_path, net, "", other, "-o", tmp_path / "y.nii", status=1).stderr
    )
    infer_with(tmp_path, net, "any_size: true", other, "-o", tmp_path / "y.nii")
    assert_close(
        np.asarray(nibabel.load(tmp_path / "y.nii").dataobj),
        volume_result(volume_net(), VOXELS.T[None]).T,
    )


@pytest.mark.parametrize("damage", ["cut", "cut_gzip", "cut_then_gzip", "checksum", "header"])
def test_a_damaged_scan_leaves_no_result(tmp_path, damage):
    whole = save_scan(tmp_path / "a.nii").read_bytes()
    packed = gzip.compress(whole)
    damaged = {
        "cut": whole[:-2],
        "cut_gzip": packed[:-20],
        "cut_then_gzip": gzip.compress(whole[:-2]),
        "checksum": packed[:-8] + bytes(8),
        "header": whole[:200],
    }
    (tmp_path / "a.nii").write_bytes(damaged[damage])
    said = infer_with(
        tmp_path, volume_net(), "", tmp_path / "a.nii", "-o", tmp_path / "y.nii", status=1
    )
    assert "damaged or cut short" in said.stderr
    assert not list(tmp_path.glob("y.*"))


def test_a_scan_goes_through_the_server(tmp_path):
    add_model(tmp_path / "models", "net", volume_net())
    scan, want = save_scan(tmp_path / "a.nii.gz"), volume_result(volume_net(), VOXELS.T[None])
    with serve(tmp_path / "models") as server, Client(server.url) as client:
        assert_close(server.infer("net", scan.read_bytes())[0], want)
        client.infer("net", scan, tmp_path / "grpc.nii.gz")
        reply = call(server, "PUT", "/predictions/net", data=scan.read_bytes())
    assert reply.headers["Content-Type"] == "application/gzip"
    (tmp_path / "http.nii.gz").write_bytes(reply.content)
    for name in ("grpc", "http"):
        assert_close(np.asarray(nibabel.load(tmp_path / f"{name}.nii.gz").dataobj), want.T)


def test_each_axis_is_padded_only_to_its_own_stride(tmp_path):
    net = model(
        """(float[1, 1, d, h, w] x) => (float[1, 1, d, h, w] y) {
          p = MaxPool<kernel_shape=[1,4,8], strides=[1,4,8]>(x) u = Resize(p, , up) y = Add(x, u)
        }""",
        up=np.float32([1, 1, 1, 4, 8]),
    )
    said = infer_with(
        tmp_path, net, "", save_scan(tmp_path / "a.nii", VOXELS[:, :11]), "-o", tmp_path / "y.nii"
    )
    assert "padded by reflection to [9,12,24]" in said.stderr
