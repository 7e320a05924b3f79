"""ONNX's own cases, which check the operators against more than this project's reading of them."""

import re
from pathlib import Path

import numpy as np
import onnx
from harness import ROOT, InferenceServerException, add_model, command, serve, tensor
from onnx import numpy_helper

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
TABLE = ROOT / "docs" / "operators.md"
# With fractional scales and align_corners, the first disagree with PyTorch, which we follow. The
# next expect -236 to wrap around to 20, where the specification and ONNX Runtime saturate. The
# MaxUnpool counts its indices in another shape than the MaxPool did, and the last is random.
DISPUTED = re.compile(
    r"resize_downsample_scales_\w+_align_corners|qlinearmatmul_.D_int8"
    r"|maxunpool_export_with_output_shape|bernoulli"
)
LISTED = set(re.findall(r"\w+", " ".join(re.findall(r"^\| (.*?) \|", TABLE.read_text(), re.M))))
TYPES = {
    getattr(onnx.TensorProto, name)
    for name in ("FLOAT", "FLOAT16", "INT64", "INT32", "INT8", "UINT8", "UINT16", "BOOL")
}
# What the table's limits rule out. Not's cases are of opset 1.
BEYOND_LIMITS = re.compile(
    r"training_dropout|test_not_|tf_crop_and_resize|attention.*qk_matmul_(bias(_.d_mask.*)?|softcap)$"
)


def is_in_scope(graph):
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    return {node.op_type for node in graph.node} <= LISTED and types <= TYPES


def stored(folder, kind, values):
    files = (folder / "test_data_set_0" / f"{kind}_{i}.pb" for i in range(len(values)))
    return {
        value.name: numpy_helper.to_array(onnx.load_tensor(file))
        for value, file in zip(values, files, strict=True)
    }


def agrees(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    tolerance = {np.dtype("float16"): 1e-2, np.dtype("float32"): 1e-3}.get(want.dtype, 0)
    return np.allclose(got, want, rtol=tolerance, atol=tolerance / 50, equal_nan=True)


def test_no_case_is_answered_wrongly(tmp_path):
    files = [*DATA.glob("node/*/model.onnx"), *DATA.glob("pytorch-*/*/model.onnx")]
    cases = {f"{file.parents[1].name}-{file.parent.name}": file for file in files}
    for name, file in cases.items():
        add_model(tmp_path, name, file)

    right, wrong, failed = set(), set(), {}
    with serve(tmp_path) as server:
        for name, entry in server.index().items():
            if entry.state != "READY" or DISPUTED.search(name):
                continue
            graph, folder = onnx.load(cases[name]).graph, cases[name].parent
            weights = {value.name for value in graph.initializer}
            inputs = stored(folder, "input", [v for v in graph.input if v.name not in weights])
            try:
                reply = server.client.infer(name, [tensor(*item) for item in inputs.items()])
            except InferenceServerException as error:
                failed[name] = error.message()
                continue
            wanted = stored(folder, "output", graph.output).items()
            is_right = all(agrees(reply.as_numpy(key), want) for key, want in wanted)
            (right if is_right else wrong).add(name)
    in_scope = {name for name, file in cases.items() if is_in_scope(onnx.load(file).graph)}
    refused = {name for name in in_scope - right if not DISPUTED.search(name)}
    print(f"{len(right)} right; {len(refused)} of the {len(in_scope)} in scope are refused")
    assert not wrong
    assert not failed
    assert [name for name in refused if not BEYOND_LIMITS.search(name)] == []
    assert len(refused) <= 0.03 * len(in_scope) and len(right) >= 1250


def test_the_table_of_operators_is_the_programs_own():
    assert command("operators").stdout in TABLE.read_text()
