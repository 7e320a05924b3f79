"""Bearer tokens, on both transports and from our own clients."""

import grpc
import numpy as np
import pytest
from convserve_client import Client, ServerError
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from harness import add_model, assert_refused, command, health, serve, tensor, times, wait_until
from web import assert_error, call, json_request

ONE = np.float32([1])
USER, ADMIN, WRONG = ({"authorization": f"bearer {t}"} for t in ("s3cret", "r00t", "s3cre"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_model(tmp_path / "models", "net", times(2))
    (tmp_path / "users").write_text("# ours\r\n s3cret \r\n\r\nother\r\n", encoding="utf-16")
    (tmp_path / "admins").write_text("r00t")
    flags = "--token-file users --admin-token-file admins --allow-client-shm --load-model net"
    with serve("models", *flags.split(), "--model-control-mode", "explicit") as running:
        yield running
        assert "s3cre" not in running.log() and "r00t" not in running.log()


def test_http(server):
    for path in (
        "/",
        "/console/console.js",
        "/v2/health/live",
        "/v2/health/ready",
        "/v2/models/net/ready",
    ):
        assert call(server, "GET", path).ok
    for method, path, body, least in [
        ("GET", "/v2", None, USER),
        ("GET", "/v2/models", None, USER),
        ("GET", "/v2/models/stats", None, USER),
        ("GET", "/predictions/net", None, USER),
        ("POST", "/v2/repository/index", None, USER),
        ("POST", "/v2/models/net/infer", json_request(ONE), USER),
        ("POST", "/v2/repository/models/net/load", None, ADMIN),
        ("POST", "/v2/systemsharedmemory/unregister", None, ADMIN),
    ]:
        replies = [
            call(server, method, path, json=body, headers=h) for h in ({}, WRONG, USER, ADMIN)
        ]
        assert [reply.status_code for reply in replies] == [
            401,
            401,
            200 if least is USER else 403,
            200,
        ]
        assert replies[0].headers["WWW-Authenticate"] == "Bearer"
    assert_error(call(server, "PUT", "/predictions/net", data=b"x"), 401, "token")


def test_grpc(server):
    client = server.client
    assert client.is_server_ready() and health(server.url) == "SERVING"
    for ask in (
        client.get_server_metadata,
        client.get_model_repository_index,
        lambda headers: client.get_model_config("net", headers=headers),
        lambda headers: client.infer("net", [tensor("x", ONE)], headers=headers),
    ):
        for headers in (None, WRONG):
            assert_refused(lambda a=ask, h=headers: a(headers=h), "UNAUTHENTICATED")
        ask(headers=USER)
    assert_refused(lambda: client.unload_model("net", headers=USER), "PERMISSION_DENIED")
    assert_refused(
        lambda: client.register_system_shared_memory("a", "b", 1, headers=USER), "PERMISSION_DENIED"
    )
    client.load_model("net", headers=ADMIN)
    with grpc.insecure_channel(server.url) as channel:
        stream = channel.stream_stream("/inference.GRPCInferenceService/ModelStreamInfer")
        assert stream(iter([b""])).code() == grpc.StatusCode.UNAUTHENTICATED
        reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        question = [reflection_pb2.ServerReflectionRequest(list_services="")]
        assert list(reflect(iter(question), metadata=list(USER.items())))
        with pytest.raises(grpc.RpcError):
            next(reflect(iter(question)))


def test_our_clients(server):
    with Client(server.url, token="s3cret") as client:
        assert client.infer("net", ONE).output == 2
    with Client(server.url) as client, pytest.raises(ServerError, match="UNAUTHENTICATED"):
        client.infer("net", ONE)
    np.save("x.npy", ONE)
    infer = "infer", "net", "x.npy", "-o", "y.npy", "--url", server.url
    assert "CONVSERVE_TOKEN" in command(*infer, status=1).stderr
    command(*infer, env={"CONVSERVE_TOKEN": "other"})
    assert "READY" in command("status", "--url", server.url, "--token-file", "users").stdout
    assert "is ready" in command("status", "--url", server.url).stdout


def test_the_files_are_followed(server, tmp_path):
    def status(headers):
        return call(server, "GET", "/v2", headers=headers).status_code

    (tmp_path / "users").write_text("s3cre")
    wait_until(lambda: status(WRONG) == 200)
    assert status(USER) == 401
    (tmp_path / "users").unlink()
    wait_until(lambda: status(WRONG) == 401)
    assert (status({}), status(ADMIN)) == (401, 200)


@pytest.mark.parametrize(
    ("content", "phrase"), [("\n", "no token"), ("a\nBearer s3cret", "line 2")]
)
def test_it_does_not_start_with_a_file_that_is_of_no_use(tmp_path, content, phrase):
    (tmp_path / "tokens").write_text(content)
    flags = "--model-repository", tmp_path, "--metrics-port", 0, "--token-file", tmp_path / "tokens"
    said = command("serve", *flags, status=1).stderr
    assert phrase in said and "s3cret" not in said
