"""Tails that hold layers, branches and loops."""

import numpy as np
import pytest
from harness import (
    add_model,
    assert_close,
    assert_refused,
    model,
    noise,
    onnxruntime_result,
    serve,
    tensor,
    wait_until,
)

WEIGHTS = {"k": noise(6, 3, 3, 3), "w": noise(24, 5, seed=1), "zero": np.float32(0), "flat": [-1]}
CHOOSE = """means = ReduceMean<axes=[1,2,3], keepdims=0>(x) positive = Greater(means, zero)
    found = NonZero(positive) rows = Reshape(found, flat) chosen = Gather(x, rows)"""


def after_choosing(steps):
    """Takes the samples whose mean is positive."""
    return model(f"(float[n, 3, 4, 4] x) => (float[m, 5] y) {{ {CHOOSE} {steps} }}", **WEIGHTS)


HEAD = "c = Conv(chosen, k) r = Relu(c) f = Flatten(r)"
MODELS = {
    "apart": after_choosing(f"{HEAD} y = MatMul(f, w)"),
    "mixed": after_choosing(f"{HEAD} s = Softmax<axis=0>(f) y = MatMul(s, w)"),
    "cut": after_choosing(
        f"{HEAD} from = Constant<value_ints=[0]>() to = Constant<value_ints=[7]>()"
        " s = Slice(f, from, to) y = MatMul(s, w)"
    ),
    "branch": model(
        """(float[1, 3, h, w] x) => (float[a, b, c, d] y) {
          p = GlobalAveragePool(x) m = MaxPool<kernel_shape=[1,1]>(p) s = ReduceSum<keepdims=0>(m)
          bright = Greater(s, zero)
          y = If(bright) <
            then_branch = filtered () => (float[] f) { f = Conv(x, k) },
            else_branch = plain () => (float[] g) { g = Neg(x) }
          >
        }""",
        k=WEIGHTS["k"],
        zero=WEIGHTS["zero"],
    ),
    "repeats": model(
        """(int64 n, float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) {
          y = Loop(n, "", x) <body = step (int64 i, bool go, float[] a) => (bool on, float[] b) {
            on = Identity(go) c = Conv<pads=[1,1,1,1]>(a, k) b = Tanh(c)
          }>
        }""",
        k=noise(3, 3, 3, 3) / 6,
    ),
    "endless": model(
        """(float[n] x) => (float[m] y) {
          y = Loop("", "", x) <body = step (int64 i, bool go, float[] a) => (bool on, float[] b) {
            on = Identity(go) b = Sin(a)
          }>
        }"""
    ),
    "doubles": model(
        """(float[n] x) => (float[m] y) {
          y = Loop("", "", x) <body = step (int64 i, bool go, float[] a) => (bool on, float[] b) {
            on = Identity(go) b = Concat<axis=0>(a, a)
          }>
        }"""
    ),
}


def with_chosen(count):
    signs = np.float32([1] * count + [-1] * 2).reshape(-1, 1, 1, 1)
    return np.abs(noise(count + 2, 3, 4, 4, seed=count)) * signs


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tails")
    for name, source in MODELS.items():
        add_model(folder, name, source)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with serve(repository, "--max-queue-bytes", "64MiB") as running:
        yield running


def test_a_few_plans_serve_any_number_of_boxes(repository):
    x = np.abs(noise(600, 3, 4, 4))
    with serve(repository, "--plan-cache-size", 1) as running:
        for count in [*range(40), 100, 255, 257, 600]:
            signs = np.where(np.arange(600) < count, 1, -1).astype(np.float32)
            chosen = x * signs.reshape(-1, 1, 1, 1)
            y = running.infer("apart", chosen)
            assert y.shape == (count, 5)
            if count > 0:
                assert_close(y, onnxruntime_result(MODELS["apart"], x=chosen))
        # One for the model's own shape, and one for each power of two up to 256.
        assert running.metric("plan_cache_misses_total", model="apart") == 10


@pytest.mark.parametrize("name", ["mixed", "cut"])
def test_boxes_that_read_each_other_run_together(server, name):
    for count in (1, 2, 5, 11):
        x = with_chosen(count)
        assert_close(server.infer(name, x), onnxruntime_result(MODELS[name], x=x))


def test_many_requests_at_once_each_get_their_own_result(server):
    inputs = [with_chosen(count) for count in range(1, 30)]
    for x, reply in zip(inputs, [server.submit("apart", x) for x in inputs], strict=True):
        assert_close(reply.result(60), onnxruntime_result(MODELS["apart"], x=x))
    wait_until(lambda: server.metric("queue_bytes") == 0)


def test_only_the_branch_that_is_taken_needs_to_be_valid(server):
    too_small = np.ones((1, 3, 2, 2), np.float32)
    assert_close(server.infer("branch", -too_small), too_small)
    assert_refused(lambda: server.infer("branch", too_small), "INVALID_ARGUMENT", "Conv")
    x = np.abs(noise(1, 3, 5, 6))
    assert_close(server.infer("branch", x), onnxruntime_result(MODELS["branch"], x=x))


def repeated(server, count, **options):
    inputs = [tensor("n", np.array(count)), tensor("x", noise(1, 3, 8, 8))]
    return server.client.infer("repeats", inputs, **options).as_numpy("y")


def test_a_loops_layers_are_planned_once(server):
    for count in (0, 1, 7):
        want = onnxruntime_result(MODELS["repeats"], n=np.array(count), x=noise(1, 3, 8, 8))
        assert_close(repeated(server, count), want)
    assert server.metric("plan_cache_misses_total", model="repeats") <= 2


def test_a_loop_has_a_limit_on_iterations_and_on_memory(server):
    assert_refused(lambda: server.infer("endless", noise(1)), "RESOURCE_EXHAUSTED", "100000")
    assert_refused(
        lambda: server.infer("doubles", noise(1)), "RESOURCE_EXHAUSTED", "--max-queue-bytes"
    )
    wait_until(lambda: server.metric("queue_bytes") == 0)


def test_a_loop_stops_at_its_deadline_or_when_it_is_cancelled(server):
    def ended(code):
        return server.metric("requests_total", model="endless", code=code)

    slow = noise(1 << 20)
    assert_refused(
        lambda: server.client.infer("endless", [tensor("x", slow)], client_timeout=0.3),
        "DEADLINE_EXCEEDED",
    )
    wait_until(lambda: ended("DEADLINE_EXCEEDED") + ended("CANCELLED") == 1)
    endless = [server.submit("endless", slow) for _ in range(3)]
    wait_until(lambda: server.metric("memory_bytes", kind="results") > 3 * slow.nbytes)
    # They take turns with other tails.
    assert server.infer("apart", with_chosen(3)).shape == (3, 5)
    for request in endless:
        request.call.cancel()
    wait_until(lambda: ended("DEADLINE_EXCEEDED") + ended("CANCELLED") == 4)
    wait_until(lambda: server.metric("queue_bytes") == 0)
