"""The forms of operators that ONNX's own cases leave out, against ONNX Runtime's results."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import add_model, assert_refused, command, model, noise, serve, tensor
from onnx.reference import ReferenceEvaluator

CASES = {}
TYPES = {"float32": "float", "int64": "int64", "int32": "int32"}


def case(name, nodes, inputs, outputs="float y", opset=17, **weights):
    ports = ", ".join(f"{TYPES[x.dtype.name]}{list(x.shape)} {key}" for key, x in inputs.items())
    source = model(f"({ports.replace('[]', '')}) => ({outputs}) {{ {nodes} }}", opset, **weights)
    for output in source.graph.output:
        output.type.tensor_type.ClearField("shape")
    CASES[name] = source, inputs


for number, (equation, *shapes) in enumerate(
    [
        ("bmchw,bnmc->bmhwn", (2, 3, 4, 5, 6), (2, 7, 3, 4)),
        ("bchw,bcij->bhwij", (1, 4, 3, 5), (1, 4, 2, 6)),
        ("ij,jk,kl", (2, 3), (3, 4), (4, 5)),
        ("abcd,dcx->xb", (2, 3, 4, 5), (5, 4, 6)),
        ("bi,bi->b", (3, 4), (3, 4)),
        ("i,bij->bj", (4,), (3, 4, 5)),
        ("bij,j", (3, 4, 5), (5,)),
        ("i,j->ji", (3,), (4,)),
        ("...ij,...jk->...ik", (5, 1, 2, 3), (1, 4, 3, 2)),
        ("a...b,b->...a", (2, 3, 4, 5), (5,)),
        ("iij->ji", (3, 3, 2)),
        ("ba", (2, 3)),
        ("ij->", (2, 3)),
    ]
):
    operands = {f"x{i}": noise(*shape, seed=i) for i, shape in enumerate(shapes)}
    case(f"einsum{number}", f'y = Einsum<equation="{equation}">({", ".join(operands)})', operands)

for mode, padding, corners in itertools.product(
    ("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
):
    # Beyond a border, ONNX Runtime's bicubic has not always agreed with PyTorch's.
    reach = 0.25 if (mode, padding) == ("bicubic", "border") else 1.5
    case(
        f"grid_sample_{mode}_{padding}_{corners}",
        f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, g)',
        {"x": noise(2, 9, 5, 7), "g": noise(2, 6, 4, 2, seed=1) * reach},
    )

for (op, gates, attributes), (direction, count) in itertools.product(
    [
        ("RNN", 1, ""),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset=1"),
        ("LSTM", 4, ""),
    ],
    [("forward", 1), ("reverse", 1), ("bidirectional", 2)],
):
    outputs = ["y", "h", "c"][: 3 if op == "LSTM" else 2]
    case(
        f"{op}_{direction}_{len(attributes)}",
        f'{", ".join(outputs)} = {op}<hidden_size=11, direction="{direction}"{attributes}>'
        f"(x, w, r, b, lengths, first{', first, peepholes' if op == 'LSTM' else ''})",
        {"x": noise(6, 3, 5), "lengths": np.int32([6, 1, 4]), "first": noise(count, 3, 11, seed=1)},
        ", ".join(f"float {name}" for name in outputs),
        w=noise(count, gates * 11, 5, seed=2),
        r=noise(count, gates * 11, 11, seed=3) / 3,
        b=noise(count, 2 * gates * 11, seed=4),
        peepholes=noise(count, 33, seed=5),
    )
case(
    "lstm_as_keras_had_it",
    'y = LSTM<hidden_size=4, activations=["HardSigmoid", "Tanh", "Relu"], activation_alpha=[0.3],'
    " activation_beta=[0.4]>(x, w, r)",
    {"x": noise(5, 2, 3)},
    w=noise(1, 16, 3),
    r=noise(1, 16, 4, seed=1),
)

BOXES = np.float32([[0, 0, 20, 14], [3.3, 2.1, 9.7, 5.2], [-6, -5, 4, 30], [5, 5, 5, 5]])
for samples, mode in itertools.product((0, 2), ("half_pixel", "output_half_pixel")):
    case(
        f"roi_align_{samples}_{mode}",
        f"y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5,"
        f' sampling_ratio={samples}, coordinate_transformation_mode="{mode}">(x, boxes, images)',
        {"x": noise(2, 5, 7, 10), "boxes": BOXES, "images": np.int64([1, 0, 1, 0])},
    )
case(
    "max_roi_pool",
    "y = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, boxes)",
    {"x": noise(2, 5, 7, 10), "boxes": np.float32(np.c_[[1, 0, 1, 0], BOXES])},
)
case(
    "max_pool_indices",
    "y, i = MaxPool<kernel_shape=[3,2], strides=[2,1], pads=[1,0,1,1], dilations=[1,2]>(x)",
    {"x": noise(2, 3, 7, 6)},
    "float y, int64 i",
)
case("global_lp_pool", "y = GlobalLpPool<p=3>(x)", {"x": noise(2, 3, 4, 5)})
case("log_sum_exp", "y = ReduceLogSumExp<axes=[1], keepdims=0>(x)", {"x": noise(2, 3, 4) * 1000})
for number, (attributes, parts) in enumerate(
    [("onesided=1", 1), ("inverse=1", 2), ("inverse=0", 2)]
):
    inputs = {"x": noise(2, 3, 10, 4, parts)}
    case(f"dft{number}", f"y = DFT<axis=2, {attributes}>(x, n)", inputs, n=np.int64(6 + 4 * number))

SEQUENCE = {"a": noise(2, 3), "b": noise(2, 1, seed=1), "c": noise(4, seed=2)}
POSITIONS = {"one": np.int64(1), "last": np.int64(-1)}
case(
    "sequence_edits",
    """s = SequenceConstruct(a, b) t = SequenceInsert(s, c, one) u = SequenceInsert(t, a)
    y = SequenceAt(u, one) n = SequenceLength(u) v = SequenceErase(u, one) w = SequenceErase(v)
    z = ConcatFromSequence<axis=-1>(w) e = SequenceAt(w, last)""",
    SEQUENCE,
    "float y, int64 n, float z, float e",
    **POSITIONS,
)
case(
    "sequence_splits",
    """s = SplitToSequence<axis=1, keepdims=0>(a) y = SequenceAt(s, one)
    t = SplitToSequence<axis=1>(a, two) z = SequenceAt(t, last)
    u = SplitToSequence(c, sizes) e = SequenceAt(u, one) n = SequenceLength(t)""",
    SEQUENCE,
    "float y, float z, float e, int64 n",
    two=np.int64(2),
    sizes=np.int64([1, 3]),
    **POSITIONS,
)
case(
    "loop_over_a_list",
    """rows = SplitToSequence<keepdims=0>(a) n = SequenceLength(rows) none = SequenceEmpty()
    all = Loop(n, yes, none)
    <body = each (int64 i, bool go, seq(float[]) so_far) => (bool on, seq(float[]) more) {
      on = Identity(go) row = SequenceAt(rows, i) positive = Relu(row)
      more = SequenceInsert(so_far, positive)
    }>
    y = ConcatFromSequence<axis=1, new_axis=1>(all)""",
    {"a": noise(5, 3)},
    yes=np.bool_(True),
)
for limit in (0.5, 40):
    case(
        f"nested_loops_{limit}",
        """total = ReduceSum<keepdims=0>(x) start = Less(total, limit)
        y, sums = Loop("", start, x)
        <body = outer (int64 i, bool go, float[2] a) => (bool on, float[2] b, float[1] sum) {
          b = Loop(two, go, a)
          <body = inner (int64 j, bool go2, float[2] c) => (bool on2, float[2] d) {
            on2 = Identity(go2) d = Add(c, x)
          }>
          sum = ReduceSum(b) on = Less(sum, limit)
        }>""",
        {"x": np.float32([1, 2])},
        "float y, float sums",
        limit=np.float32(limit),
        two=np.int64(2),
    )

for activation in (
    'activation="Relu"',
    'activation="Clip", activation_params=[-0.5, 2.0]',
    'activation="LeakyRelu", activation_params=[0.3]',
    'activation="HardSigmoid", activation_params=[0.1, 0.6]',
):
    case(
        f"fused_conv{len(activation)}",
        f"y = com.microsoft.FusedConv<pads=[1,1,1,1], {activation}>(x, w, b, x)",
        {"x": noise(1, 4, 6, 5)},
        w=noise(4, 4, 3, 3),
        b=noise(4),
    )
case(
    "fused_products",
    """g = com.microsoft.FusedGemm<transB=1, activation="LeakyRelu", activation_alpha=0.2>(x, w, b)
    q = com.microsoft.QuickGelu(g) s = com.microsoft.QuickGelu<alpha=1.0>(q)
    e = com.microsoft.BiasGelu(s, b) f = com.microsoft.FastGelu(e, b) h = com.microsoft.Gelu(f)
    y = com.microsoft.FusedMatMul<transA=1, alpha=0.5>(h, x)
    z = com.microsoft.SkipLayerNormalization(t, t, b, b, b)""",
    {"x": noise(3, 5), "t": noise(2, 3, 4)},
    "float y, float z",
    w=noise(4, 5),
    b=noise(4),
)
case(
    "deform_conv",
    "y = DeformConv<strides=[2,1], dilations=[1,2], pads=[1,0,0,2], group=2, offset_group=2>"
    "(x, w, offsets, b, mask)",
    {"x": noise(2, 4, 6, 5), "offsets": noise(2, 24, 3, 5) * 2, "mask": noise(2, 12, 3, 5, seed=1)},
    opset=19,
    w=noise(6, 2, 3, 2),
    b=noise(6),
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    for name, (source, _) in CASES.items():
        add_model(folder, name, source)
    with serve(folder) as running:
        yield running


@pytest.mark.parametrize("name", CASES)
def test_it_agrees(server, name):
    source, inputs = CASES[name]
    judge = (
        ReferenceEvaluator(source)
        if name == "deform_conv"
        else onnxruntime.InferenceSession(source.SerializeToString())
    )
    reply = server.client.infer(name, [tensor(*item) for item in inputs.items()])
    for output, want in zip(source.graph.output, judge.run(None, inputs), strict=True):
        got = reply.as_numpy(output.name)
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5, strict=True)


@pytest.mark.parametrize(
    ("name", "changes", "phrase"),
    [
        ("GRU_forward_0", {"lengths": np.int32([7, 1, 1])}, "index 7"),
        ("GRU_forward_0", {"lengths": np.int32([1, -1, 1])}, "out of range"),
        ("roi_align_2_half_pixel", {"images": np.int64([0, 0, 2, 0])}, "image 2"),
    ],
)
def test_bad_values_are_refused(server, name, changes, phrase):
    inputs = [tensor(*item) for item in (CASES[name][1] | changes).items()]
    assert_refused(lambda: server.client.infer(name, inputs), "INVALID_ARGUMENT", phrase)


@pytest.mark.parametrize("size", [1e30, np.inf, np.nan])
def test_a_box_without_bounds_is_refused(server, size):
    name = "roi_align_0_half_pixel"
    given = CASES[name][1] | {"boxes": np.float32([[0, 0, size, 9]] * 4)}
    inputs = [tensor(*item) for item in given.items()]
    assert_refused(lambda: server.client.infer(name, inputs), "RESOURCE_EXHAUSTED", "boxes")


def test_random_numbers_differ_between_requests_unless_there_is_a_seed(tmp_path):
    for name, seed in (("fresh", ""), ("seeded", ", seed=1.5")):
        text = f"""(float[n] x) => (float[n] y) {{
          a = RandomNormalLike<mean=3.0, scale=2.0{seed}>(x) y = Add(a, x)
        }}"""
        add_model(tmp_path, name, model(text))
    constant = "(float[n] x) => (float[9] y) { y = RandomUniform<shape=[9], low=4.0, high=5.0>() }"
    add_model(tmp_path, "constant", model(constant))
    x = np.zeros(40_000, np.float32)
    with serve(tmp_path) as running:
        first = {name: running.infer(name, x) for name in ("fresh", "seeded", "constant")}
        repeats = [name for name, y in first.items() if (running.infer(name, x) == y).all()]
    assert repeats == ["seeded"]
    np.testing.assert_allclose([first["seeded"].mean(), first["seeded"].std()], [3, 2], atol=0.05)
    assert ((first["constant"] >= 4) & (first["constant"] <= 5)).all()


@pytest.mark.parametrize("equation", ["ij,jk", "ij->k", "ij->ii", "i.j", "i1", "...i...j"])
def test_a_bad_equation_is_refused(tmp_path, equation):
    text = f'(float[2, 2] x) => (float[2] y) {{ y = Einsum<equation="{equation}">(x) }}'
    onnx.save(model(text), tmp_path / "net.onnx")
    assert "is not an equation" in command("inspect", tmp_path / "net.onnx", status=1).stderr


def test_a_refusal_names_each_operator_and_each_reason_once(tmp_path):
    steps = " ".join(
        f'a{i} = Det(x) b{i} = Pad<mode="odd">(a{i}, x) c{i} = StringSplit(x)' for i in range(300)
    )
    onnx.save(
        model(f"(float[2, 2] x) => (float[2] y) {{ {steps} y = Multinomial(x) }}"),
        tmp_path / "net.onnx",
    )
    assert command("inspect", tmp_path / "net.onnx", status=1).stderr.endswith(
        "these operators are not supported: Det (300 nodes, the first 'a0'), Multinomial (1 node,"
        " 'y'), StringSplit (300 nodes, the first 'c0'); Pad 'b0' and 299 more: mode 'odd' is not"
        " supported\n"
    )
