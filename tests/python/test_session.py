"""convserve.InferenceSession, beside ONNX Runtime's."""

import multiprocessing
import os
import pickle
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import convserve
import numpy as np
import onnx
import onnxruntime
import pytest
from harness import assert_close, identity, model, noise, onnxruntime_result
from large_models import endless, local_net


def session_of(source, *arguments, **options):
    return convserve.InferenceSession(source.SerializeToString(), *arguments, **options)


def test_it_describes_and_runs_a_model_as_onnx_runtime_does(tmp_path):
    source = model(
        """(float[n, 3] a, int64[?] b, float16 c) => (float[n, 3] s, bool[?] t, float16 u) {
          s = Relu(a) t = Equal(b, b) u = Neg(c)
        }"""
    )
    source.doc_string, source.producer_name = "Für alle", "a test"
    onnx.helper.set_model_props(source, {"names": "['a']"})
    onnx.save(source, tmp_path / "net.onnx")
    ours, theirs = (
        engine.InferenceSession(tmp_path / "net.onnx", providers=["CPUExecutionProvider"])
        for engine in (convserve, onnxruntime)
    )

    def described(session):
        ports = [
            (one.name, one.type, one.shape)
            for one in session.get_inputs() + session.get_outputs()[:1]
        ]
        meta = session.get_modelmeta()
        return (
            ports,
            session.get_providers(),
            [getattr(meta, name) for name in vars(ours.get_modelmeta())],
        )

    assert described(ours) == described(theirs)
    feed = {"a": noise(2, 3).tolist(), "b": np.arange(4), "c": np.array(2.0, np.float16)}
    for names in (None, [], ["u", "s"]):
        for got, want in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_any_layout_of_an_array_gives_the_same_result():
    session, x = session_of(local_net()), noise(1, 3, 20, 30)
    want = onnxruntime_result(local_net(), x=x)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for given in (
        x,
        np.asfortranarray(x),
        x.astype(">f4"),
        unaligned,
        x[..., ::-1].copy()[..., ::-1],
    ):
        (y,) = session.run(None, {"x": given})
        assert_close(y, want)
        y += 1
    assert session.run(None, {"x": x[:0]})[0].shape == (0, 3, 20, 30)


def test_contiguous_arrays_are_not_copied_and_results_are_their_own():
    session, x = session_of(identity()), noise(1, 3, 512, 512)
    tracemalloc.start()
    (y,) = session.run(None, {"x": x})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert not np.shares_memory(x, y)
    del session
    np.testing.assert_array_equal(x, y)


def test_threads_share_a_session():
    session = session_of(local_net())
    inputs = [noise(1, 3, 20 + 2 * (i % 3), 30, seed=i) for i in range(24)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda x: session.run(None, {"x": x})[0], inputs))
    for x, y in zip(inputs, results, strict=True):
        assert_close(y, onnxruntime_result(local_net(), x=x))


def test_another_thread_can_run_and_ctrl_c_stops_it():
    session = session_of(endless()[0])
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, {"v0": noise(1, 32, 112, 112)})
    assert session.run(None, {"v0": noise(1, 32, 1, 1)})[0].shape == (1, 32, 1, 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_its_parents_session():
    session, x = session_of(local_net()), noise(1, 3, 200, 300)
    (want,) = session.run(None, {"x": x})
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(session.run(None, {"x": x})[0], want)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("feed", "cause"),
    [
        ({}, "'x' is missing"),
        ({"z": noise(1)}, "there is no input 'z'"),
        ({"x": np.zeros((1, 3, 4, 4))}, "expected FP32"),
        ({"x": np.zeros((1, 3, 4, 4), np.int16)}, "elements must be"),
        ({"x": noise(1, 2, 4, 4)}, "expected the shape"),
    ],
)
def test_errors_are_exceptions_with_the_engines_words(feed, cause):
    with pytest.raises(convserve.Error, match=cause) as caught:
        session_of(identity()).run(None, feed)
    assert pickle.loads(pickle.dumps(caught.value)).code == "INVALID_ARGUMENT"


def test_what_cannot_be_loaded_or_honoured_is_refused(tmp_path):
    with pytest.raises(convserve.Error, match="there is no model at"):
        convserve.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(convserve.Error, match="not an ONNX model"):
        convserve.InferenceSession(b"something else")
    with pytest.raises(ValueError, match="there is no TensorrtExecutionProvider"):
        session_of(identity(), providers=["TensorrtExecutionProvider"])
    with pytest.warns(UserWarning, match="using CPUExecutionProvider"):
        session_of(identity(), providers=["TensorrtExecutionProvider", "CPUExecutionProvider"])
    with pytest.raises(AttributeError):
        convserve.SessionOptions().enable_profiling = True


def test_a_memory_limit_splits_the_run():
    options = convserve.SessionOptions(
        intra_op_num_threads=1, devices="cpu", device_memory_limit=4 << 20
    )
    x = noise(1, 3, 700, 900)
    assert_close(
        session_of(local_net(), options).run(None, {"x": x})[0],
        onnxruntime_result(local_net(), x=x),
    )
