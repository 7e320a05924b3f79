"""Models that were exported at one size, and images whose size would not run."""

import numpy as np
import pytest
from harness import (
    add_model,
    assert_close,
    assert_refused,
    command,
    model,
    noise,
    onnxruntime_result,
    saved,
    serve,
)
from image_jobs import padded_result, planes, unet
from PIL import Image

POOL = "p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"
# The nodes, and their baked lists as a function of the height and width.
FREED = {
    "skip": (
        f'{POOL} r = Resize<mode="linear">(p, , , s) y = Concat<axis=1>(x, r)',
        lambda h, w: {"s": [1, 4, h, w]},
    ),
    "partly_baked": (
        f"{POOL} a = Shape<end=2>(p) s = Concat<axis=0>(a, b) y = Resize(p, , , s)",
        lambda h, w: {"b": [3 * h, 3 * w]},
    ),
    "image_pooling": (
        "g = GlobalAveragePool(x) r = Resize(g, , , s) y = Concat<axis=1>(x, r)",
        lambda h, w: {"s": [1, 4, h, w]},
    ),
    "halving_beside_image_pooling": (
        f"{POOL} q = MaxPool<kernel_shape=[2,2], strides=[2,2]>(p) g = GlobalAveragePool(p) "
        "y = Add(q, g)",
        lambda h, w: {},
    ),
    "odd_sides": (
        "p = MaxPool<kernel_shape=[3,3], strides=[3,3]>(x) "
        'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(p, , , s)',
        lambda h, w: {"s": [1, 4, h, w]},
    ),
    "wide_maximum": (
        "p = MaxPool<kernel_shape=[8,8], strides=[8,8]>(x) y = Relu(p)",
        lambda h, w: {},
    ),
    "wide_padded_average": (
        "y = AveragePool<kernel_shape=[17,17], strides=[8,8], pads=[8,8,8,8]>(x)",
        lambda h, w: {},
    ),
    "many_averages": ("y = AveragePool<kernel_shape=[4,2], strides=[4,2]>(x)", lambda h, w: {}),
    "missing_skip": (
        "y = Concat<axis=1>(x, none)",
        lambda h, w: {"none": np.zeros((1, 0, h, w), np.float32)},
    ),
    "pixel_shuffle": (
        "a = Reshape(x, s) b = Transpose<perm=[0,1,4,2,5,3]>(a) y = Reshape(b, t)",
        lambda h, w: {"s": [1, 1, 2, 2, h, w], "t": [1, 1, 2 * h, 2 * w]},
    ),
    "channel_shuffle": (
        "a = Reshape(x, s) b = Transpose<perm=[0,2,1,3,4]>(a) y = Reshape(b, t)",
        lambda h, w: {"s": [-1, 2, 2, h, w], "t": [1, -1, h, w]},
    ),
    "pixel_unshuffle": (
        "a = Reshape(x, s) b = Transpose<perm=[0,1,3,5,2,4]>(a) y = Reshape(b, t)",
        lambda h, w: {"s": [1, 4, h // 2, 2, w // 2, 2], "t": [1, 16, h // 2, w // 2]},
    ),
    "group_norm": (
        "a = Reshape(x, s) b = InstanceNormalization(a, g, g) y = Reshape(b, t)",
        lambda h, w: {"s": [1, 2, 2 * h * w], "t": [1, 4, h, w], "g": np.float32([1, 2])},
    ),
    "tokens": (
        "a = Reshape(x, s) b = Transpose<perm=[0,2,1]>(a) c = Softmax(b) y = Reshape(c, t)",
        lambda h, w: {"s": [1, 4, h * w], "t": [1, -1, w, 4]},
    ),
}
REFUSED = {
    "Gemm": (
        "f = Flatten(x) z = Gemm(f, k) y = Reshape(z, s)",
        {"k": noise(4 * 64 * 32, 1), "s": [1] * 4},
        "MatMul 'z'",
    ),
    "positions": ("y = Add(x, k)", {"k": noise(1, 4, 64, 32)}, "Add 'y'"),
    "crop": ("y = Slice(x, a, b, c)", {"a": [4], "b": [60], "c": [2]}, "Slice 'y'"),
    "adaptive": (
        "y = AveragePool<kernel_shape=[32,16], strides=[32,16]>(x)",
        {},
        "AveragePool 'y'",
    ),
    "half": ("y = Slice(x, a, b, c)", {"a": [32], "b": [2**62], "c": [2]}, "Slice 'y'"),
    "last_row": ("y = Gather<axis=2>(x, i)", {"i": [63]}, "Gather 'y'"),
    "adaptive_max": ("y = MaxPool<kernel_shape=[64,32]>(x)", {}, "MaxPool 'y'"),
    "pyramid": (
        f"{POOL} q = MaxPool<kernel_shape=[2,2], strides=[2,2]>(p) g = GlobalAveragePool(q) "
        "a = AveragePool<kernel_shape=[2,2], strides=[2,2]>(q) y = Add(a, g)",
        {},
        "AveragePool 'a'",
    ),
    "odd_scale": ("y = Resize(x, , , s)", {"s": [1, 4, 100, 100]}, "Resize 'y'"),
    "shrinking": ("y = Resize(x, , , s)", {"s": [1, 4, 32, 16]}, "Resize 'y'"),
    "windows": (
        "a = Reshape(x, s) y = ReduceMax<axes=[3], keepdims=0>(a)",
        {"s": [1, 4, 8, 8, 32]},
        "Reshape 'a'",
    ),
}


# These would run on an odd size, but not as their authors meant.
AMBIGUOUS = {
    "same_padding": ("y = Conv<strides=[2,2], pads=[0,0,1,1]>(x, k)", {"k": noise(2, 4, 3, 3)}),
    "two_halvings": (
        f"{POOL} c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, k) a = GlobalAveragePool(p) "
        "b = GlobalAveragePool(c) m = Add(a, b) y = Resize(m, , , s)",
        {"k": noise(4, 4, 3, 3), "s": [1, 4, 32, 16]},
    ),
}


def net(nodes, weights, sides="64, 32"):
    return model(f"(float[1, 4, {sides}] x) => (float[a, b, c, d] y) {{ {nodes} }}", **weights)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("sizes")
    sources = {name: net(nodes, baked(64, 32)) for name, (nodes, baked) in FREED.items()}
    sources |= {name: net(nodes, weights) for name, (nodes, weights, _) in REFUSED.items()}
    for name, source in sources.items():
        add_model(repository, name, source, image_pbtxt="any_size: true")
    dims = 'input { name: "x" dims: [1, 4, 512, 512] }'
    add_model(repository, "pinned", unet(), image_pbtxt="any_size: true", config_pbtxt=dims)
    add_model(repository, "unet", unet(3, 3, None, "scales"))
    for multiple in (1, 64):
        config = f"pad_to_multiple: {multiple}"
        add_model(repository, f"by{multiple}", unet(3, 3, None, "scales"), image_pbtxt=config)
    logits = f"{POOL} q = MaxPool<kernel_shape=[2,2], strides=[2,2]>(p) y = Resize(q, , , s)"
    add_model(
        repository, "logits", net(logits, {"s": [1, 4, 64, 32]}), image_pbtxt="any_size: true"
    )
    for name, (nodes, weights) in AMBIGUOUS.items():
        add_model(repository, name, net(nodes, weights), image_pbtxt="any_size: true")
    points = "m = ReduceMean<axes=[1,2,3]>(x) y = Add(m, k) z = Concat<axis=1>(x, r)"
    source = net(
        f"{POOL} r = Resize(p, , s) {points}",
        {"k": noise(1, 1, 17, 3), "s": np.float32([1, 1, 2, 2])},
        "h, w",
    )
    source.graph.output.add().CopyFrom(source.graph.output[0])
    source.graph.output[1].name = "z"
    add_model(repository, "points", source)
    with serve(repository) as running:
        yield running


@pytest.mark.parametrize("name", FREED)
@pytest.mark.parametrize("size", [(64, 32), (20, 46), (130, 8)])
def test_a_freed_model_equals_an_export_at_that_size(server, name, size):
    nodes, baked = FREED[name]
    x = noise(1, 4, *size)
    want = onnxruntime_result(net(nodes, baked(*size), "h, w"), x=x)
    assert_close(server.infer(name, x), want)
    assert server.client.get_model_metadata(name).inputs[0].shape == [1, 4, -1, -1]


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_freed_is_refused_by_node(server, name):
    entry = server.index()[name]
    assert entry.state == "UNAVAILABLE"
    assert "any_size" in entry.reason and REFUSED[name][2] in entry.reason


def test_a_config_that_pins_the_size_is_refused(server):
    assert "config.pbtxt fixes the size" in server.index()["pinned"].reason


def picture(height, width, bands=3):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, bands), np.uint8)
    return saved(Image.fromarray(pixels), "PNG"), planes(pixels, 255)


@pytest.mark.parametrize(("name", "multiple"), [("unet", 8), ("by64", 64)])
@pytest.mark.parametrize("size", [(37, 50), (64, 65), (64, 128), (3, 2)])
def test_an_image_is_reflected_and_its_result_cropped(server, name, multiple, size):
    file, x = picture(*size)
    assert_close(server.infer(name, file), padded_result(unet(3, 3, None, "scales"), x, multiple))


def test_a_result_that_stood_for_the_images_size_still_has_it(server):
    assert server.infer("logits", picture(37, 50, 4)[0]).shape == (1, 4, 37, 50)


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_a_size_at_which_the_export_is_in_doubt_is_padded(server, name):
    reply = server.request(name, picture(37, 50, 4)[0])
    assert reply.as_numpy("y").shape[2:] == (19, 25)
    assert (
        "padded by reflection to 50x38"
        in reply.get_response().parameters["preprocessing"].string_param
    )
    assert_refused(
        lambda: server.infer(name, noise(1, 4, 37, 50)), "INVALID_ARGUMENT", "[1,4,38,50]"
    )


def test_only_outputs_that_follow_the_image_are_cropped(server):
    reply = server.request("points", picture(5, 3, 4)[0])
    assert (reply.as_numpy("y").shape, reply.as_numpy("z").shape) == ((1, 1, 17, 3), (1, 8, 5, 3))


def test_a_multiple_of_one_turns_padding_off(server):
    assert_refused(lambda: server.infer("by1", picture(37, 50)[0]), "INVALID_ARGUMENT", "Concat")


def test_a_tensor_is_never_padded_but_is_told_what_works(server, tmp_path):
    phrases = "multiples of 8", "[1,3,32,48] and [1,3,40,56]"
    assert_refused(lambda: server.infer("unet", noise(1, 3, 37, 50)), "INVALID_ARGUMENT", *phrases)
    file = add_model(tmp_path, "net", unet(), image_pbtxt="any_size: true")
    error = command("inspect", file, "--shape", "1x4x30000x30000", status=1).stderr
    assert "[1,4,29984,29984] and [1,4,30016,30016]" in error


def test_a_resize_that_undoes_a_halving_of_three_follows_its_skip(tmp_path):
    nodes = f'{POOL} r = Resize<mode="linear">(p, , , s) y = Add(x, r)'
    add_model(
        tmp_path, "net", net(nodes, {"s": [1, 4, 3, 3]}, "3, 3"), image_pbtxt="any_size: true"
    )
    x = noise(1, 4, 8, 11)
    with serve(tmp_path) as server:
        assert_close(
            server.infer("net", x),
            onnxruntime_result(net(nodes, {"s": [1, 4, 8, 11]}, "h, w"), x=x),
        )
