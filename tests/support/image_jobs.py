"""Small nets and files for the three large-image jobs."""

from contextlib import contextmanager

import numpy as np
import tifffile
from harness import command, model, noise, onnxruntime_result, serve


def unet(levels=5, bands=4, side="512", up="sizes", classes=3):
    """As exported at one size. `up` is "sizes", which bakes them, "scales" or "corners"."""
    weights = {"w": noise(4, bands, 3, 3) / 5, "last": noise(classes, 4, 1, 1, seed=99)}
    nodes = ["d0 = Conv<pads=[1,1,1,1]>(x, w)"]
    for i in range(1, levels + 1):
        weights[f"w{i}"] = noise(4, 4, 3, 3, seed=i) / 4
        nodes.append(
            f"p{i} = MaxPool<kernel_shape=[2,2], strides=[2,2]>(d{i - 1}) "
            f"c{i} = Conv<pads=[1,1,1,1]>(p{i}, w{i}) d{i} = Tanh(c{i})"
        )
    nodes.append(f"u{levels} = Identity(d{levels})")
    mode = 'mode="linear"' + ', coordinate_transformation_mode="align_corners"' * (up == "corners")
    for i in range(levels - 1, -1, -1):
        weights[f"v{i}"] = noise(4, 8, 3, 3, seed=10 + i) / 6
        weights[f"s{i}"] = [1, 4, 512 >> i, 512 >> i] if up == "sizes" else np.float32([1, 1, 2, 2])
        nodes.append(
            f"r{i} = Resize<{mode}>(u{i + 1}, , {', ' * (up == 'sizes')}s{i}) "
            f"j{i} = Concat<axis=1>(d{i}, r{i}) u{i} = Conv<pads=[1,1,1,1]>(j{i}, v{i})"
        )
    sides = "h, w" if side is None else f"{side}, {side}"
    return model(
        f"(float[1, {bands}, {sides}] x) => (float[1, {classes}, a, b] y) "
        f"{{ {' '.join(nodes)} y = Conv(u0, last) }}",
        **weights,
    )


def padded_result(source, x, multiple):
    """ONNX Runtime's, on an image that is reflected to a multiple and cropped back."""
    height, width = x.shape[2:]
    pads = [(0, 0), (0, 0), (0, -height % multiple), (0, -width % multiple)]
    padded = np.pad(x, pads, "reflect")
    y = onnxruntime_result(source, x=padded)
    scale = y.shape[2] / padded.shape[2]
    return y[..., : int(np.ceil(height * scale)), : int(np.ceil(width * scale))]


def assert_same_classes(mask, scores):
    """Where two classes all but tie, either is right."""
    chosen = np.take_along_axis(scores, mask[None].astype(int), 0)[0]
    assert mask.shape == scores.shape[1:]
    assert (scores.max(0) - chosen).max() < 1e-4 * np.abs(scores).max()


def planes(pixels, white=1):
    return (np.atleast_3d(pixels).transpose(2, 0, 1)[None] / np.float32(white)).astype(np.float32)


@contextmanager
def inferring(place, repository, *flags):
    """Gives `convserve infer` by model name, in its own process or through a server."""
    if place == "local":
        yield lambda name, *rest, **checks: command(
            "infer", repository / name, *rest, *flags, **checks
        )
        return
    with serve(repository, *flags) as server:
        yield lambda name, *rest, **checks: command(
            "infer", name, *rest, "--url", server.url, **checks
        )


def save_svs(path):
    """Aperio's layout: the full image, a thumbnail in strips, and a level of a quarter the size."""
    rows, columns = np.ogrid[:900, :1300]
    bands = np.broadcast_arrays(rows // 4, columns // 6, (rows + columns) // 9)
    pixels = np.stack(bands, -1).astype(np.uint8)
    heading = "Aperio Image Library v12\n1300x900 (240x240) JPEG/RGB Q=90|AppMag = 40|MPP = 0.25"
    with tifffile.TiffWriter(path) as file:
        for step, tile in [(1, (240, 240)), (8, None), (4, (240, 240))]:
            level = pixels[::step, ::step]
            file.write(level, tile=tile, compression="jpeg", description=heading, metadata=None)
    return path


RAW = "preprocess { value_range: RAW }"


def infer_with(folder, source, config, *arguments, **checks):
    """`convserve infer`, for a model and the text of its image.pbtxt."""
    (folder / "net.onnx").write_bytes(source.SerializeToString())
    (folder / "config").write_text(config)
    return command(
        "infer", folder / "net.onnx", "--image-config", folder / "config", *arguments, **checks
    )


def volume_net(channels=1, sizes="d, h, w", stride=1):
    """Its filters tell the three axes apart. With a stride of 1 it needs even sizes."""
    last = "y = Add(a, u)" if stride == 1 else "y = Identity(p)"
    return model(
        f"""(float[1, {channels}, {sizes}] x) => (float[1, 2, i, j, k] y) {{
          a = Conv<pads=[1,1,1,1,1,1]>(x, w)
          p = AveragePool<kernel_shape=[2,2,2], strides=[2,2,2]>(a)
          u = Resize(p, , twice) {last}
        }}""",
        w=noise(2, channels, 3, 3, 3),
        twice=np.float32([1, 1, 2, 2, 2]),
    )


def volume_result(source, x):
    """ONNX Runtime's for volume_net(), on [channels, ...] that is reflected to even sizes."""
    padded = np.pad(x, [(0, 0)] + [(0, size % 2) for size in x.shape[1:]], "reflect")
    y = onnxruntime_result(source, x=np.float32(padded[None]))[0]
    return y[:, : x.shape[1], : x.shape[2], : x.shape[3]]
