"""Two replicas behind the client-side balancing that docs/deployment.md describes."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tritonclient.grpc as triton
from harness import (
    add_model,
    assert_close,
    classifier,
    noise,
    onnxruntime_result,
    serve,
    tensor,
    wait_until,
)

SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [
        {
            "name": [{"service": "inference.GRPCInferenceService"}],
            "retryPolicy": {
                "maxAttempts": 4,
                "initialBackoff": "0.1s",
                "maxBackoff": "1s",
                "backoffMultiplier": 2,
                "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
            },
        }
    ],
}
CHANNEL_ARGUMENTS = [
    ("grpc.service_config", json.dumps(SERVICE_CONFIG)),
    ("grpc.max_receive_message_length", -1),
    ("grpc.per_rpc_retry_buffer_size", 64 << 20),
]


@pytest.mark.parametrize(
    ("ending", "exit_status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_losing_one_of_two_replicas_loses_no_request(tmp_path, ending, exit_status):
    source = classifier()
    add_model(tmp_path, "net", source)
    stop = threading.Event()

    def keep_asking(client, seed):
        x = noise(1, 3, 8, 8, seed=seed)
        expected = onnxruntime_result(source, x=x)
        while not stop.is_set():
            reply = client.infer("net", [tensor("x", x)], client_timeout=30)
            assert_close(reply.as_numpy("y"), expected)

    def served_by(replica):
        for asker in askers:
            if asker.done():
                asker.result()
        return replica.metric("requests_total", code="OK")

    with (
        serve(tmp_path, "--threads", 1) as survivor,
        serve(tmp_path, "--threads", 1) as lost,
        triton.InferenceServerClient(
            f"ipv4:{survivor.url},{lost.url}",
            channel_args=CHANNEL_ARGUMENTS,
        ) as client,
        ThreadPoolExecutor(4) as pool,
    ):
        askers = [pool.submit(keep_asking, client, seed) for seed in range(4)]
        try:
            wait_until(lambda: min(served_by(survivor), served_by(lost)) >= 50)
            lost.exit_status = exit_status
            lost.process.send_signal(ending)
            lost.process.wait(60)
            alone_from = served_by(survivor)
            wait_until(lambda: served_by(survivor) >= alone_from + 100)
        finally:
            stop.set()
    for asker in askers:
        asker.result()
