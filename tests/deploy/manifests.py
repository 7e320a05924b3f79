"""The chart and KServe's runtimes, as Kubernetes would get them."""

import json
import shutil

import yaml
from deploy_tools import DEPLOY, TOOLS, run

CHART = DEPLOY / "helm" / "convserve"
RUNTIMES = {
    "KServe": "serving-runtime.yaml",
    "KServe, CUDA": "serving-runtime-cuda.yaml",
    "KServe HTTP": "serving-runtime-http.yaml",
    "KServe HTTP, CUDA": "serving-runtime-http-cuda.yaml",
}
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
    "no HTTP": {"http": {"enabled": False, "allowOrigins": ["models.example.org"]}},
    # What `helm upgrade --reuse-values` may give the chart.
    "values left out": {"http": None, "tokens": None},
    "origins": {"http": {"allowOrigins": ["models.example.org", "https://app.example.org"]}},
    "tokens": {"tokens": {"secretName": "access", "adminKey": "admins"}},
    "admins only": {"tokens": {"secretName": "access", "userKey": "", "adminKey": "admins"}},
    "brief": {"settings": {"grpc-max-connection-age": 100}},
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


def helm(verb, values, *flags, status=0, chart=CHART):
    arguments = [verb, chart, "--values", "-", "--kube-version", "1.30.0", *flags]
    return run(TOOLS / "helm", *arguments, input=json.dumps(values), status=status)


def render(name):
    objects = filter(None, yaml.safe_load_all(helm("template", VALUES[name]).stdout))
    return {
        "Headless" if item["spec"].get("clusterIP") == "None" else item["kind"]: item
        for item in objects
    }


def kserve(file):
    return yaml.safe_load((DEPLOY / "kserve" / file).read_text())


def pod_of(name):
    if name in RUNTIMES:
        return kserve(RUNTIMES[name])["spec"]
    return render(name)["Deployment"]["spec"]["template"]["spec"]


def flags_of(name, *wanted):
    return [flag for flag in pod_of(name)["containers"][0]["args"] if flag.startswith(wanted)]


def notes_of(name, folder):
    """Only an installation prints the notes, so a copy of the chart makes an object of them."""
    chart = shutil.copytree(CHART, folder / "chart")
    notes = 'notes: {{ include "convserve/templates/NOTES.txt" . | toJson }}'
    (chart / "templates" / "notes.yaml").write_text(notes)
    result = helm("template", VALUES[name], "--show-only", "templates/notes.yaml", chart=chart)
    return yaml.safe_load(result.stdout)["notes"]
