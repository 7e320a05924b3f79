"""The chart, the KServe runtime, the Dockerfile and the compose file, against the real program."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
import yaml
from deploy_tools import DEPLOY, TOOLCHAIN, TOOLS, free_port, run
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import BINARY, ROOT, add_model, command, identity, serve, wait_until

CHART = DEPLOY / "helm" / "convserve"
RUNTIMES = {"KServe": "serving-runtime.yaml", "KServe, CUDA": "serving-runtime-cuda.yaml"}
VALUES = {
    "defaults": {},
    "gpus": {
        "gpus": 2,
        "runtimeClassName": "nvidia",
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "settings": {"precision": "tf32"},
        "autoscaling": {"enabled": True, "queueDepth": 4},
        "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    },
    "mutual TLS": {"tls": {"secretName": "certificates", "mutual": True}},
    "tuned": {
        "preStopSeconds": 3,
        "models": {"volume": {"nfs": {"server": "files", "path": "/models"}}, "subPath": "live"},
        "disruptionBudget": {"enabled": False},
        "settings": {
            "exit-timeout-secs": 120,
            "max-image-pixels": 268435456,
            "model-control-mode": "explicit",
            "load-model": ["net", "other"],
            "log-format": None,
        },
    },
}


def helm(verb, values, *flags, status=0):
    arguments = [verb, CHART, "--values", "-", "--kube-version", "1.30.0", *flags]
    return run(TOOLS / "helm", *arguments, input=json.dumps(values), status=status)


def render(name):
    objects = filter(None, yaml.safe_load_all(helm("template", VALUES[name]).stdout))
    return {
        "Headless" if item["spec"].get("clusterIP") == "None" else item["kind"]: item
        for item in objects
    }


def pod_of(name):
    if name in RUNTIMES:
        return yaml.safe_load((DEPLOY / "kserve" / RUNTIMES[name]).read_text())["spec"]
    return render(name)["Deployment"]["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def known_flags():
    return set(re.findall(r"^[ \-a-z,]{,10}(--[a-z-]+)", command("serve", "--help").stdout, re.M))


@pytest.mark.parametrize("name", VALUES)
def test_the_chart_passes_lint(name):
    assert "0 chart(s) failed" in helm("lint", VALUES[name], "--strict").stdout


@pytest.mark.parametrize("name", [*VALUES, *RUNTIMES])
def test_the_server_knows_every_flag(name, known_flags):
    verb, *flags = pod_of(name)["containers"][0]["args"]
    assert verb == "serve" and "--strict-readiness=true" in flags
    assert {flag.partition("=")[0] for flag in flags} <= known_flags


@pytest.mark.parametrize(
    "file", [ROOT / "Dockerfile", DEPLOY / "compose.yaml", DEPLOY / "kserve" / RUNTIMES["KServe"]]
)
def test_the_server_knows_every_variable(file, known_flags):
    names = re.findall(r"CONVSERVE_(\w+)\b(?!=\w+ scripts/build)", file.read_text())
    assert names and {"--" + name.lower().replace("_", "-") for name in names} <= known_flags


def test_the_objects_select_the_pods_and_their_ports():
    objects = render("gpus")
    deployment = objects["Deployment"]
    pod = deployment["spec"]["template"]
    port_names = {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
    for service in (objects["Service"]["spec"], objects["Headless"]["spec"]):
        assert service["selector"].items() <= pod["metadata"]["labels"].items()
        assert {port["targetPort"] for port in service["ports"]} <= port_names
    assert objects["PodDisruptionBudget"]["spec"]["selector"] == deployment["spec"]["selector"]

    monitor, headless = objects["ServiceMonitor"]["spec"], objects["Headless"]
    assert monitor["selector"]["matchLabels"].items() <= headless["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] in {port["name"] for port in headless["spec"]["ports"]}
    assert headless["metadata"]["labels"][monitor["jobLabel"]] == "convserve"

    autoscaler = objects["HorizontalPodAutoscaler"]["spec"]
    assert autoscaler["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert [metric["type"] for metric in autoscaler["metrics"]] == ["Resource", "Pods"]
    assert "replicas" not in deployment["spec"]


def test_gpus_are_requested_and_named():
    (container,) = pod_of("gpus")["containers"]
    assert container["resources"]["limits"] == {"cpu": "2", "memory": "4Gi", "nvidia.com/gpu": 2}
    version = re.search(r"\d+\.\d+\.\d+", command("--version").stdout)[0]
    assert container["image"] == f"convserve:{version}-cuda"
    assert "--devices=cuda:0,cuda:1" in container["args"]


def test_a_rollout_frees_gpus_before_it_needs_them_unless_told_otherwise():
    def strategy(values):
        objects = yaml.safe_load_all(helm("template", values).stdout)
        return next(one for one in objects if one["kind"] == "Deployment")["spec"]["strategy"]

    surge = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    assert strategy({}) == surge
    assert strategy({"gpus": 1}) == {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    for given in (surge, {"type": "Recreate"}):
        assert strategy({"gpus": 1, "strategy": given}) == given


def test_the_kserve_runtime_for_gpus_is_the_other_with_a_gpu():
    expected = pod_of("KServe")
    (container,) = expected["containers"]
    container["image"] += "-cuda"
    container["args"].append("--devices=cuda")
    container["resources"]["limits"]["nvidia.com/gpu"] = "1"
    assert pod_of("KServe, CUDA") == expected


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="a driver is installed")
def test_the_cuda_image_does_not_serve_without_a_gpu(tmp_path):
    (stage,) = re.findall(r"AS cuda\n(.*?)\nFROM", (ROOT / "Dockerfile").read_text(), re.S)
    variables = dict(re.findall(r"(CONVSERVE_\w+)=(\S+)", stage)) | {"CONVSERVE_HOST": "127.0.0.1"}
    add_model(tmp_path, "net", identity())
    error = command("serve", "--model-repository", tmp_path, env=variables, status=1).stderr
    assert "--devices 'cuda'" in error and "no NVIDIA driver" in error


def test_values_reach_the_pod():
    pod = pod_of("tuned")
    (container,) = pod["containers"]
    assert container["lifecycle"]["preStop"]["exec"]["command"] == ["sleep", "3"]
    assert pod["terminationGracePeriodSeconds"] > 3 + 120
    expected = {"--max-image-pixels=268435456", "--load-model=net", "--load-model=other"}
    assert expected <= set(container["args"])
    assert not any(flag.startswith("--log-format") for flag in container["args"])
    assert pod["volumes"][0] == {"name": "models", **VALUES["tuned"]["models"]["volume"]}


def spill_of(values):
    """The values of --max-spill-bytes, the ephemeral-storage request and the volume's source."""
    objects = yaml.safe_load_all(helm("template", values).stdout)
    pod = next(one for one in objects if one["kind"] == "Deployment")["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    flags = [flag.partition("=") for flag in container["args"]]
    volumes = {volume.pop("name"): volume for volume in pod["volumes"]}
    assert volumes["cache"] == {"emptyDir": {}}
    return (
        [value for name, _, value in flags if name == "--max-spill-bytes"],
        container["resources"].get("requests", {}).get("ephemeral-storage"),
        volumes["spill"],
    )


def empty_dir(size, **fields):
    return {"emptyDir": {"sizeLimit": size, **fields}}


@pytest.mark.parametrize(
    ("values", "size"),
    [
        ({}, "10Gi"),
        ({"gpus": 1}, "10Gi"),
        ({"resources": None}, "10Gi"),
        ({"spill": {"volume": {"emptyDir": {}}}}, "10Gi"),
        ({"spill": {"size": "20G"}}, "20G"),
        ({"spill": {"size": "500m"}}, "500M"),
        ({"spill": {"size": 30_000_000_000}}, "30000000000"),
        ({"spill": {"volume": empty_dir("3Gi")}}, "3Gi"),
        ({"spill": {"size": "20G"}, "settings": {"max-spill-bytes": "50Gi"}}, "50Gi"),
    ],
)
def test_one_size_is_the_spill_limit_the_request_and_the_volume(values, size):
    assert spill_of(values) == ([size], size, empty_dir(size))


@pytest.mark.parametrize(
    ("written", "quantity", "count"),
    [
        ("20Gi", "20Gi", 20 << 30),
        ("20G", "20G", 20 * 10**9),
        ("500Mi", "500Mi", 500 << 20),
        ("1.5GiB", "1.5Gi", 3 << 29),
        ("2 gb", "2G", 2 * 10**9),
        ("500m", "500M", 500 * 10**6),
        ("900000KB", "900000k", 9 * 10**8),
        ("65536kib", "65536Ki", 1 << 26),
        ("2e9", "2e9", 2 * 10**9),
        (1 << 34, "17179869184", 1 << 34),
    ],
)
def test_the_server_and_kubernetes_read_a_size_alike(tmp_path, written, quantity, count):
    values = {"settings": {"max-spill-bytes": written}}
    assert spill_of(values) == ([str(written)], quantity, empty_dir(quantity))
    # Every size is parsed alike, and this one shows in the metrics.
    add_model(tmp_path, "net", identity())
    for size in {str(written), quantity}:
        with serve(tmp_path, "--max-queue-bytes", size) as server:
            assert server.metric("queue_limit_bytes") == count


CLAIM = {"persistentVolumeClaim": {"claimName": "scratch"}}
VARIABLE = {"name": "CONVSERVE_MAX_SPILL_BYTES"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (
            {"resources": {"requests": {"ephemeral-storage": "40Gi"}}},
            (["10Gi"], "40Gi", empty_dir("10Gi")),
        ),
        (
            {"resources": {"limits": {"ephemeral-storage": "1Gi"}}},
            (["10Gi"], None, empty_dir("10Gi")),
        ),
        (
            {"settings": {"max-spill-bytes": "2Gi"}, "spill": {"volume": empty_dir("3Gi")}},
            (["2Gi"], "2Gi", empty_dir("3Gi")),
        ),
        ({"env": [VARIABLE | {"value": "2GB"}]}, ([], "2G", empty_dir("2G"))),
        (
            {"env": [VARIABLE | {"valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}}]},
            ([], None, {"emptyDir": {}}),
        ),
        ({"settings": {"max-spill-bytes": None}}, ([], None, {"emptyDir": {}})),
        ({"spill": {"size": None}}, ([], None, {"emptyDir": {}})),
        ({"spill": {"volume": CLAIM}}, (["10Gi"], None, CLAIM)),
        (
            {"spill": {"size": "1Gi", "volume": {"emptyDir": {"medium": "Memory"}}}},
            (["1Gi"], None, empty_dir("1Gi", medium="Memory")),
        ),
    ],
)
def test_the_users_own_choices_for_spill_are_kept(values, expected):
    assert spill_of(values) == expected


def test_kserve_reserves_what_the_server_may_spill():
    (container,) = pod_of("KServe")["containers"]
    request = container["resources"]["requests"]["ephemeral-storage"]
    assert container["env"] == [VARIABLE | {"value": request}]


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ({"tls": {"mutual": True}}, "needs tls.secretName"),
        ({"settings": {"grpc-port": 9000}}, "settings.grpc-port is set by the chart"),
        ({"spill": {"size": "plenty"}}, "'plenty' is not a size"),
        ({"spill": {"size": 0}}, "'0' is not a size"),
        ({"settings": {"max-spill-bytes": "-1Gi"}}, "'-1Gi' is not a size"),
        ({"autoscaling": {"enabled": True, "cpuUtilization": 0}}, "cpuUtilization or queueDepth"),
    ],
)
def test_values_that_cannot_work_are_refused(values, phrase):
    assert phrase in helm("template", values, status=1).stderr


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
            process = subprocess.Popen([BINARY, "serve", *flags], stderr=file)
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
            name.removesuffix("Probe"): self.passes(**probe["grpc"])
            for name, probe in self.spec.items()
            if name.endswith("Probe")
        }

    def passes(self, port, service=""):
        with grpc.insecure_channel(f"127.0.0.1:{self.ports[port]}") as channel:
            request = health_pb2.HealthCheckRequest(service=service)
            reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=30)
        return reply.status == reply.SERVING


@pytest.mark.parametrize("name", ["defaults", "tuned", "KServe"])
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


def test_with_mutual_tls_the_probes_need_no_certificate_but_clients_do(tmp_path):
    container = LocalContainer("mutual TLS", tmp_path)
    add_model(container.repository, "net", identity())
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
