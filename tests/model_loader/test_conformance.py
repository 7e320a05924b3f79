"""ONNX's own cases, which check the operators against more than this project's reading of them."""

import re
from pathlib import Path

import numpy as np
import onnx
from harness import InferenceServerException, add_model, serve, tensor
from onnx import numpy_helper

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
# With fractional scales and align_corners, these cases disagree with PyTorch, which we follow.
DISPUTED = re.compile(r"resize_downsample_scales_\w+_align_corners")
MUST_RUN = re.compile(
    r"test_(basic_)?conv(transpose)?(_|[123]d|$)|averagepool|test_gemm|test_lrn|test_gather_elements"
    r"|(group|layer)_normalization(?!.*expanded)|_(de)?quantizelinear(_axis|_blocked(_asymmetric)?)?$",
    re.IGNORECASE,
)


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
    print(f"{len(right)} of {len(cases)} cases run and are right")
    assert not wrong
    assert not failed
    assert set(filter(MUST_RUN.search, cases)) <= right
    assert len(right) >= 700
