"""The HTTP port's limits, its guard against other sites, and how it starts and stops."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from harness import Server, add_model, command, identity, serve, times, wait_until
from large_models import held_until
from web import address, assert_error, call, connect, head, json_request, read_reply

INFER = "/v2/models/net/infer"
ONE = np.float32([1])


@pytest.fixture
def models(tmp_path):
    add_model(tmp_path, "net", times(2))
    add_model(tmp_path, "held", identity("n, 1"), config_pbtxt=held_until(2))
    return tmp_path


def test_sizes_are_refused_before_the_body_is_sent(models):
    with serve(models, "--max-message-bytes", "2MiB", "--http-max-input-size", "1MiB") as server:
        for request, status, phrase in [
            (head("POST", INFER, Content_Length=3 << 20), 413, "--max-message-bytes"),
            (head("POST", INFER, Content_Length=3 << 19), 413, "--http-max-input-size"),
            (head("GET", "/v2", Cookie="x" * 17000), 431, "16"),
            (head("POST", INFER, Transfer_Encoding="gzip"), 501, "chunked"),
            (head("POST", INFER, Content_Length="1, 2"), 400, "HTTP/1.1"),
            (
                head("POST", INFER, Transfer_Encoding="chunked") + b"1;" + b"a" * 70000,
                400,
                "chunk",
            ),
            (b"PRI * HTTP/2.0\r\n\r\n", 400, "HTTP/1.1"),
        ]:
            with connect(server, request) as connection:
                got, body = read_reply(connection)
                assert got == status and phrase in body["error"], body
        bomb = {"data": gzip.compress(b" " * (1 << 27), 9), "headers": {"Content-Encoding": "gzip"}}
        assert_error(call(server, "POST", INFER, **bomb), 413, "decompressed")
        assert_error(call(server, "POST", "/v2/repository/index", data=" " * 70000), 413)
        assert server.metric("queue_bytes") == 0


def test_a_body_takes_memory_only_as_it_arrives(models):
    item = {
        "name": "x",
        "datatype": "FP32",
        "shape": [5 << 20],
        "parameters": {"binary_data_size": 20 << 20},
    }
    text = json.dumps({"inputs": [item]}).encode()
    first = head(
        "POST",
        INFER,
        Content_Length=len(text) + (20 << 20),
        Inference_Header_Content_Length=len(text),
    )
    with (
        serve(models, "--max-queue-bytes", "32MiB") as server,
        connect(server, first + text) as one,
    ):
        one.sendall(bytes(15 << 20))
        wait_until(lambda: server.metric("memory_bytes", kind="messages") == 15 << 20)
        with connect(server, first + text + bytes(15 << 20)) as other:
            assert read_reply(other)[0] == 503
        one.close()
        wait_until(lambda: server.metric("queue_bytes") == 0)


def test_slow_senders_are_told_and_dropped(models):
    with serve(models, "--stall-timeout-secs", 1) as server:
        slow = [
            connect(server, start)
            for start in (b"GET /v2 HT", head("POST", INFER, Content_Length=9))
        ]
        assert [read_reply(connection)[0] for connection in slow] == [408, 408]
        assert [connection.recv(1) for connection in slow] == [b"", b""]


def test_idle_connections_give_way_and_busy_ones_do_not(models):
    with (
        serve(models, "--http-max-connections", 1, "--max-streams", 1) as server,
        connect(server) as idle,
        connect(server, head("POST", INFER, Content_Length=9) + b"{"),
    ):
        assert idle.recv(1) == b""
        wait_until(lambda: server.metric("queue_bytes") == 1)
        with connect(server) as refused:
            status, body = read_reply(refused)
        assert status == 503 and "--http-max-connections" in body["error"]


def test_a_client_that_goes_leaves_the_queue(models):
    body = json.dumps(json_request(ONE[None])).encode()
    with serve(models) as server:
        with connect(
            server, head("POST", "/v2/models/held/infer", Content_Length=len(body)) + body
        ):
            wait_until(lambda: server.metric("queue_depth", model="held") == 1)
        wait_until(lambda: server.metric("requests_total", model="held", code="CANCELLED") == 1)


def test_shutdown_answers_what_has_begun_and_takes_nothing_more(models):
    body = json.dumps(json_request(ONE)).encode()
    with serve(models) as server, connect(server) as idle:
        with connect(server, head("POST", INFER, Content_Length=len(body)) + body[:1]) as begun:
            wait_until(lambda: server.metric("queue_bytes") == 1)
            server.process.terminate()
            assert idle.recv(1) == b""
            with pytest.raises(ConnectionRefusedError):
                connect(server)
            begun.sendall(body[1:])
            assert read_reply(begun)[1]["outputs"][0]["data"] == [2]
        assert server.process.wait(60) == 0


def test_shutdown_drops_what_outlasts_its_grace(models):
    with serve(models, "--exit-timeout-secs", 0) as server, ThreadPoolExecutor() as pool:
        waiting = pool.submit(
            call, server, "POST", "/v2/models/held/infer", json=json_request(ONE[None])
        )
        wait_until(lambda: server.metric("queue_depth", model="held") == 1)
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert isinstance(waiting.exception(), requests.ConnectionError)


def test_an_old_connection_is_closed_after_its_reply(models):
    with serve(models, "--grpc-max-connection-age", 1) as server, requests.Session() as session:
        session.trust_env = False
        wait_until(lambda: session.get(f"{server.http_url}/v2").headers["Connection"] == "close")


def test_other_sites_pages_are_refused(models):
    allowed = "--http-allow-origin", "https://App.example/,models.example"
    with serve(models, *allowed) as server:

        def answer(method="POST", **headers):
            return call(server, method, "/v2/repository/index", headers=headers)

        for origin in ("https://other.example", "null", "http://app.example", "http://127.0.0.1:1"):
            assert_error(answer(Origin=origin), 403, "--http-allow-origin")
        for host in ("other.example", "localhost.other.example", "localhost@other.example", "box"):
            assert_error(answer(Host=host), 403, "--http-allow-origin")
            assert_error(answer(Host=host, Origin=f"http://{host}"), 403)
        for host in (address(server), "localhost:9", "[::1]:9", "models.example:8"):
            assert answer(Host=host).ok and answer(Host=host, Origin=f"http://{host}").ok
        assert "Access-Control-Allow-Origin" not in answer(Origin=server.http_url).headers
        for method in ("OPTIONS", "POST"):
            reply = answer(method, Origin="https://app.example")
            assert (
                reply.ok and reply.headers["Access-Control-Allow-Origin"] == "https://app.example"
            )


def test_a_port_that_was_asked_for_must_be_free(models):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = "--grpc-port", 0, "--metrics-port", 0, "--http-port", taken.getsockname()[1]
        assert (
            "--http-port" in command("serve", "--model-repository", models, *flags, status=1).stderr
        )
        with serve(models, "--allow-http", "false", *flags[-2:]) as server:
            assert "console" not in server.log()


def test_a_switch_takes_a_value_as_tritons_do(models):
    (models / "broken.onnx").write_text("no")
    for words, is_ready in [(["false"], True), (["0"], True), (["True"], False), ([], False)]:
        with serve(models, "--strict-readiness", *words) as server:
            reply = call(server, "GET", "/v2/health/ready")
            assert (reply.ok, reply.json()) == (is_ready, {"ready": is_ready})
    with Server("--strict-readiness", models / "net" / "1" / "model.onnx") as server:
        assert server.client.is_server_ready()
