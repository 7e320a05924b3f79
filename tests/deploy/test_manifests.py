"""The chart, KServe's runtimes, the Dockerfile and the compose file, against the real program."""

import re
from pathlib import Path

import pytest
import yaml
from deploy_tools import DEPLOY
from harness import ROOT, add_model, command, identity, serve
from manifests import RUNTIMES, VALUES, flags_of, helm, kserve, notes_of, pod_of, render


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


def test_the_images_expose_every_port_and_compose_publishes_them_on_loopback():
    exposed = re.findall(r"^EXPOSE (.*)", (ROOT / "Dockerfile").read_text(), re.M)
    assert exposed == ["8000 8001 8002"] * 2
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["convserve"]
    assert service["ports"] == [f"127.0.0.1:{port}:{port}" for port in exposed[0].split()]


def http_ports_of(name):
    """Of the container, the Service and the headless Service."""
    objects = render(name)
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    owners = container, objects["Service"]["spec"], objects["Headless"]["spec"]
    # Whatever takes the first port must still get gRPC.
    assert {owner["ports"][0]["name"] for owner in owners} == {"grpc"}
    return [port for owner in owners for port in owner["ports"] if port["name"] == "http"]


@pytest.mark.parametrize(("name", "protocol"), [("defaults", "http"), ("mutual TLS", "https")])
def test_the_pod_and_both_services_have_the_http_port(name, protocol):
    port = {"name": "http", "port": 8000, "targetPort": "http", "appProtocol": protocol}
    assert http_ports_of(name) == [{"name": "http", "containerPort": 8000}, port, port]
    assert flags_of(name, "--allow-http", "--http") == ["--allow-http=true", "--http-port=8000"]


@pytest.mark.parametrize("name", ["no HTTP", "values left out"])
def test_http_can_be_turned_off(tmp_path, name):
    assert http_ports_of(name) == []
    assert flags_of(name, "--allow-http", "--http") == ["--allow-http=false"]
    assert "8000" not in notes_of(name, tmp_path)


USERS = "--token-file=/etc/convserve/tokens/tokens"
ADMINS = "--admin-token-file=/etc/convserve/tokens/admins"


@pytest.mark.parametrize(
    ("name", "flags"), [("defaults", []), ("tokens", [ADMINS, USERS]), ("admins only", [ADMINS])]
)
def test_tokens_come_from_a_secret_that_is_mounted_whole(name, flags):
    assert flags_of(name, "--token", "--admin-token") == flags
    pod = pod_of(name)
    items = pod["volumes"] + pod["containers"][0]["volumeMounts"]
    expected = [
        {"name": "tokens", "secret": {"secretName": "access"}},
        {"name": "tokens", "mountPath": "/etc/convserve/tokens", "readOnly": True},
    ]
    assert [item for item in items if item["name"] == "tokens"] == (expected if flags else [])


def test_connections_are_renewed_and_their_calls_are_not_cut_short():
    assert flags_of("defaults", "--grpc-max-connection") == ["--grpc-max-connection-age=120000"]


def test_the_notes_show_how_to_send_a_picture(tmp_path):
    notes = notes_of("defaults", tmp_path)
    assert f"port-forward service/{render('defaults')['Service']['metadata']['name']} 8000" in notes
    assert "curl -T cat.jpg localhost:8000/predictions/NAME\n" in notes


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


@pytest.mark.parametrize("name", ["KServe", "KServe HTTP"])
def test_the_kserve_runtime_for_gpus_is_the_other_with_a_gpu(name):
    expected = pod_of(name)
    (container,) = expected["containers"]
    container["image"] += "-cuda"
    container["args"].append("--devices=cuda")
    container["resources"]["limits"]["nvidia.com/gpu"] = "1"
    assert pod_of(f"{name}, CUDA") == expected


def test_the_kserve_runtime_for_http_is_the_other_on_kserves_default_port():
    expected = pod_of("KServe") | {"protocolVersions": ["v2"]}
    (container,) = expected["containers"]
    container["args"].insert(container["args"].index("--grpc-port=8001"), "--http-port=8080")
    del container["ports"]
    for probe, path in {"readinessProbe": "ready", "livenessProbe": "live"}.items():
        del container[probe]["grpc"]
        container[probe]["httpGet"] = {"port": 8080, "path": f"/v2/health/{path}"}
    assert pod_of("KServe HTTP") == expected


def test_kserve_services_that_name_a_grpc_runtime_and_no_port_get_grpc():
    runtimes = {one["metadata"]["name"]: one["spec"] for one in map(kserve, RUNTIMES.values())}
    assert {name: spec["protocolVersions"] for name, spec in runtimes.items()} == {
        "convserve": ["grpc-v2"],
        "convserve-cuda": ["grpc-v2"],
        "convserve-http": ["v2"],
        "convserve-http-cuda": ["v2"],
    }
    model = kserve("inference-service.yaml")["spec"]["predictor"]["model"]
    assert (model["runtime"], model["protocolVersion"]) == ("convserve", "grpc-v2")
    (port,) = model.get("ports", []) + runtimes["convserve"]["containers"][0]["ports"]
    assert (port["name"], port["containerPort"]) == ("h2c", 8001)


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
        ({"settings": {"http-port": 9000}}, "settings.http-port is set by the chart"),
        ({"settings": {"allow-http": False}}, "settings.allow-http is set by the chart"),
        ({"tokens": {"userKey": "users"}}, "need tokens.secretName"),
        ({"tokens": {"adminKey": "admins"}}, "need tokens.secretName"),
        ({"tokens": {"secretName": "access", "userKey": ""}}, "needs tokens.userKey or"),
        ({"tokens": {"admin": "a-token"}}, "tokens.admin is not a value"),
        (VALUES["tokens"] | {"settings": {"token-file": "/a"}}, "token-file is set by the chart"),
        ({"spill": {"size": "plenty"}}, "'plenty' is not a size"),
        ({"spill": {"size": 0}}, "'0' is not a size"),
        ({"settings": {"max-spill-bytes": "-1Gi"}}, "'-1Gi' is not a size"),
        ({"autoscaling": {"enabled": True, "cpuUtilization": 0}}, "cpuUtilization or queueDepth"),
    ],
)
def test_values_that_cannot_work_are_refused(values, phrase):
    assert phrase in helm("template", values, status=1).stderr
