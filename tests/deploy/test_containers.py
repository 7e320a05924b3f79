"""The manifests' containers, run on this machine with their own arguments and probes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import grpc
import pytest
import requests
from deploy_tools import TOOLCHAIN, free_port, run
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import BINARY, add_model, classifier, command, identity, wait_until
from manifests import notes_of, pod_of
from PIL import Image


class LocalContainer:
    """Runs a container's arguments on loopback, with its paths under a folder."""

    def __init__(self, name, folder):
        (self.spec,) = pod_of(name)["containers"]
        self.folder = folder
        self.ports = {}
        for mount in self.spec["volumeMounts"]:
            self.local_path(mount["mountPath"]).mkdir(parents=True)
        self.flags = [self.local_flag(*flag.split("=", 1)) for flag in self.spec["args"][1:]]
        self.repository = Path(dict(self.flags)["--model-repository"])

    def local_path(self, path):
        return self.folder / path.lstrip("/")

    def local_flag(self, name, value):
        if name == "--host":
            return name, "127.0.0.1"
        if name.endswith("-port"):
            return name, self.ports.setdefault(int(value), free_port())
        return name, self.local_path(value) if value.startswith("/") else value

    @contextmanager
    def running(self):
        log = self.folder / "log"
        with log.open("w") as file:
            flags = [f"{name}={value}" for name, value in self.flags]
            # For a container that leaves HTTP on its default port.
            variables = os.environ | {"CONVSERVE_HTTP_PORT": "0"}
            process = subprocess.Popen([BINARY, "serve", *flags], stderr=file, env=variables)
        try:
            wait_until(lambda: "gRPC on" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()

    def probes(self):
        """Asks as the kubelet does, in plain text."""
        return {
            name.removesuffix("Probe"): (
                self.passes(**probe["grpc"])
                if "grpc" in probe
                else self.http(**probe["httpGet"]).ok
            )
            for name, probe in self.spec.items()
            if name.endswith("Probe")
        }

    def passes(self, port, service=""):
        with grpc.insecure_channel(f"127.0.0.1:{self.ports[port]}") as channel:
            request = health_pb2.HealthCheckRequest(service=service)
            reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=30)
        return reply.status == reply.SERVING

    def http(self, path, method="GET", port=8000, **options):
        with requests.Session() as session:
            session.trust_env = False
            url = f"http://127.0.0.1:{self.ports[port]}{path}"
            return session.request(method, url, timeout=30, **options)

    def curl(self, notes, folder, words):
        """Runs the line in the chart's notes, on a picture that it puts in the folder."""
        Image.new("RGB", (8, 8)).save(folder / "cat.jpg")
        line = re.search(r"curl .*", notes)[0]
        for word, value in {"localhost:8000": f"127.0.0.1:{self.ports[8000]}", **words}.items():
            line = line.replace(word, value)
        return run(*shlex.split(line), "--noproxy", "*", cwd=folder).stdout


@pytest.mark.parametrize("name", ["defaults", "tuned", "no HTTP", "KServe", "KServe HTTP"])
def test_a_broken_model_fails_only_the_readiness_probe(tmp_path, name):
    container = LocalContainer(name, tmp_path)
    add_model(container.repository, "net", identity())
    other = add_model(container.repository, "other", identity())
    with container.running():
        assert set(container.probes().values()) == {True}
    other.write_bytes(b"cut short")
    with container.running():
        probes = container.probes()
        assert not probes.pop("readiness") and probes["liveness"] and all(probes.values())


def test_kserve_serves_a_request_over_http(tmp_path):
    container = LocalContainer("KServe HTTP", tmp_path)
    add_model(container.repository, "net", identity("n"))
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}]}
    with container.running():
        reply = container.http("/v2/models/net/infer", "POST", 8080, json=body)
    assert reply.json()["outputs"][0]["data"] == [1, 2]


@pytest.mark.parametrize(("name", "status"), [("defaults", 403), ("origins", 200)])
def test_only_the_listed_sites_may_call(tmp_path, name, status):
    container = LocalContainer(name, tmp_path)
    add_model(container.repository, "net", identity())
    console = {"Host": "models.example.org", "Origin": "http://models.example.org"}
    with container.running():
        for headers in (console, {"Origin": "https://app.example.org"}):
            assert container.http("/v2/models", headers=headers).status_code == status
        other = {"Origin": "https://other.example.org"}
        assert container.http("/v2/models", headers=other).status_code == 403


@pytest.mark.parametrize(("name", "closes"), [("defaults", False), ("brief", True)])
def test_an_http_connection_ends_at_the_charts_age(tmp_path, name, closes):
    container = LocalContainer(name, tmp_path)
    add_model(container.repository, "net", identity())
    with container.running():
        connection = HTTPConnection("127.0.0.1", container.ports[8000], timeout=30)
        with closing(connection):
            connection.connect()
            time.sleep(0.5)
            connection.request("GET", "/v2/health/live")
            assert connection.getresponse().will_close == closes


def update_secret(folder, **keys):
    """As the kubelet does: each key is a link through ..data, which is swapped at one stroke."""
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for key, text in keys.items():
        (version / key).write_text(text)
        if not (folder / key).is_symlink():
            (folder / key).symlink_to(f"..data/{key}")
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")


@pytest.mark.parametrize("name", ["defaults", "tokens", "admins only"])
def test_the_commands_in_the_notes_work(tmp_path, name):
    container = LocalContainer(name, tmp_path)
    add_model(container.repository, "net", classifier())
    if name != "defaults":
        update_secret(container.local_path("/etc/convserve/tokens"), tokens="ann", admins="root")
    notes = notes_of(name, tmp_path)
    status = re.search(r"-- convserve (.*)", notes)[1].split()
    status = [container.local_path(word) if word.startswith("/") else word for word in status]
    words = {"NAME": "net", "$TOKEN": "ann" if name == "tokens" else "root"}
    with container.running():
        assert "READY" in command(*status, "--url", f"127.0.0.1:{container.ports[8001]}").stdout
        assert "classes" in json.loads(container.curl(notes, tmp_path, words))


def test_with_tokens_the_probes_need_none_and_the_secret_can_change(tmp_path):
    container = LocalContainer("tokens", tmp_path)
    add_model(container.repository, "net", identity())
    secret = container.local_path("/etc/convserve/tokens")
    update_secret(secret, tokens="ann\n", admins="root\n")

    def status(token, path="/v2/models", method="GET"):
        return container.http(
            path, method, headers={"Authorization": f"Bearer {token}"}
        ).status_code

    with container.running():
        assert container.probes() == {"startup": True, "liveness": True, "readiness": True}
        # The images' health check.
        command("status", "--url", f"127.0.0.1:{container.ports[8001]}")
        assert container.http("/v2/models").status_code == 401
        assert [status(token) for token in ("ann", "bob", "root")] == [200, 401, 200]
        assert status("ann", "/v2/repository/models/net/unload", "POST") == 403
        update_secret(secret, tokens="bob\n")
        wait_until(lambda: [status(token) for token in ("ann", "bob", "root")] == [401, 200, 401])


def test_with_mutual_tls_the_probes_need_no_certificate_but_clients_do(tmp_path):
    container = LocalContainer("mutual TLS", tmp_path)
    add_model(container.repository, "net", classifier())
    secret = container.local_path("/etc/convserve/tls")
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout tls.key -out tls.crt"
        " -subj /CN=convserve -addext subjectAltName=IP:127.0.0.1"
    )
    run(TOOLCHAIN / "bin" / "openssl", *request.split(), cwd=secret)
    shutil.copy(secret / "tls.crt", secret / "ca.crt")

    url = f"127.0.0.1:{container.ports[8001]}"
    status = ["status", "--url", url, "--tls", "--root-cert", "ca.crt"]
    with container.running():
        assert container.probes() == {"startup": True, "liveness": True, "readiness": True}
        command(*status, status=1, cwd=secret)
        command(*status, "--client-cert", "tls.crt", "--client-key", "tls.key", cwd=secret)
        words = {"NAME": "net", "HOST": "127.0.0.1", "client.": "tls."}
        reply = container.curl(notes_of("mutual TLS", tmp_path), secret, words)
        assert "classes" in json.loads(reply)
