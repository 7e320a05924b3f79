"""TLS and mutual TLS, with certificates made on the spot."""

import re
import shutil
import subprocess

import grpc
import numpy as np
import pytest
import requests
import tritonclient.grpc as triton
from convserve_client import Client
from harness import (
    ROOT,
    add_model,
    assert_refused,
    command,
    health,
    serve,
    tensor,
    times,
    wait_until,
)
from web import call, json_request

OPENSSL = ROOT / ".deps" / "toolchain" / "bin" / "openssl"
ONE = np.float32([1])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_model(tmp_path / "models", "net", times(2))
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
    signers = {"ca": None, "other": None, "server": "ca", "client": "ca", "stranger": "other"}
    for name, signer in signers.items():
        flags = f"{make} -subj /CN={name} -keyout {name}.key -out {name}.crt"
        if signer:
            flags += f" -CA {signer}.crt -CAkey {signer}.key -addext subjectAltName=IP:127.0.0.1"
        else:
            flags += " -addext keyUsage=keyCertSign"
        subprocess.run([OPENSSL, *flags.split()], check=True, capture_output=True)
    return tmp_path


def serve_tls(*flags):
    files = "--grpc-server-cert", "server.crt", "--grpc-server-key", "server.key"
    return serve("models", *files, *flags)


def infer(server, root="ca", identity=None):
    files = {"root_certificates": f"{root}.crt"}
    if identity:
        files |= {"private_key": f"{identity}.key", "certificate_chain": f"{identity}.crt"}
    with triton.InferenceServerClient(server.url, ssl=True, **files) as client:
        return client.infer("net", [tensor("x", ONE)]).as_numpy("y")


def infer_by_http(server, root="ca", identity=None):
    files = {"verify": f"{root}.crt", "cert": identity and (f"{identity}.crt", f"{identity}.key")}
    reply = call(server, "POST", "/v2/models/net/infer", json=json_request(ONE), **files)
    return reply.json()["outputs"][0]["data"][0]


def test_tls_serves_every_client_and_refuses_plain_text(folder):
    with serve_tls("--health-port", 0) as server:
        assert infer(server) == infer_by_http(server) == 2
        server.http_url = server.http_url.replace("https", "http")
        with pytest.raises(requests.ConnectionError):
            infer_by_http(server)
        assert_refused(lambda: server.infer("net", ONE), "UNAVAILABLE")
        assert_refused(lambda: infer(server, root="other"), "UNAVAILABLE")
        command("status", "--url", server.url, "--root-cert", "ca.crt")
        command("status", "--url", server.url, "--tls", status=1)
        credentials = grpc.ssl_channel_credentials((folder / "ca.crt").read_bytes())
        with Client(server.url, credentials) as client:
            assert client.infer("net", ONE).output == 2

        health_url = re.search(r"health checks on (\S+)", server.log())[1]
        assert health(health_url) == health(health_url, "liveness") == "SERVING"
        with triton.InferenceServerClient(health_url) as client:
            assert_refused(lambda: client.infer("net", [tensor("x", ONE)]), "UNIMPLEMENTED")


def test_mutual_tls_needs_a_certificate_from_the_named_root(folder):
    with serve_tls("--grpc-use-ssl-mutual", "--grpc-root-cert", "ca.crt") as server:
        assert infer(server, identity="client") == 2
        assert infer_by_http(server, identity="client") == 2
        for identity in (None, "stranger"):
            assert_refused(lambda who=identity: infer(server, identity=who), "UNAVAILABLE")
            with pytest.raises(requests.ConnectionError):
                infer_by_http(server, identity=identity)
        np.save("x.npy", ONE)
        files = "--root-cert", "ca.crt", "--client-cert", "client.crt", "--client-key", "client.key"
        command("infer", "net", "x.npy", "-o", "y.npy", "--url", server.url, *files)
        assert np.load("y.npy") == 2


def test_a_renewed_certificate_is_taken_up_without_a_restart(folder):
    with serve_tls() as server:
        shutil.copy("stranger.crt", "server.crt")
        wait_until(lambda: "keeping the last good" in server.log())
        assert infer(server) == infer_by_http(server) == 2
        shutil.copy("stranger.key", "server.key")

        def is_renewed():
            try:
                return infer(server, root="other") == 2
            except triton.InferenceServerException:
                return False

        wait_until(is_renewed)
        assert infer_by_http(server, root="other") == 2


@pytest.mark.parametrize(
    ("flags", "status", "phrase"),
    [
        ("--grpc-use-ssl", 2, "--grpc-server-cert"),
        ("--grpc-server-key server.key", 2, "--grpc-server-cert"),
        (
            "--grpc-server-cert server.crt --grpc-server-key server.key --grpc-use-ssl-mutual",
            2,
            "--grpc-root-cert",
        ),
        ("--grpc-server-cert server.crt --grpc-server-key client.key", 1, "not the key of"),
        ("--grpc-server-cert server.key --grpc-server-key server.key", 1, "no usable certificate"),
        ("--grpc-server-cert none.crt --grpc-server-key server.key", 1, "none.crt"),
    ],
)
def test_it_never_starts_without_the_tls_that_was_asked_for(folder, flags, status, phrase):
    serving = "serve --model-repository models --grpc-port 0 --metrics-port 0"
    assert phrase in command(*serving.split(), *flags.split(), status=status).stderr
