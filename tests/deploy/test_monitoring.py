"""The alerts and the dashboard, against a real Prometheus that scrapes a real server."""

import json
import math
import re
import shutil
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml
from deploy_tools import DEPLOY, TOOLS, free_port, run
from harness import add_model, assert_refused, classifier, noise, serve, wait_until

ALERTS = DEPLOY / "prometheus" / "alerts.yml"
ALERT_TESTS = Path(__file__).with_name("alerts_test.yml")
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboards" / "convserve.json").read_text())


class Prometheus:
    """Runs the shipped configuration, with another target and a shorter interval."""

    def __init__(self, folder, target):
        shutil.copytree(DEPLOY / "prometheus", folder)
        config = yaml.safe_load((folder / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
        config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_port()}"
        self.process = subprocess.Popen(
            [TOOLS / "prometheus", f"--web.listen-address={self.address}", "--log.level=warn"],
            cwd=folder,
        )

    def query(self, expression):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        form = urllib.parse.urlencode({"query": expression}).encode()
        with opener.open(f"http://{self.address}/api/v1/query", form) as reply:
            return json.load(reply)["data"]["result"]

    def has_scraped(self):
        assert self.process.poll() is None
        try:
            return bool(self.query("up == 1"))
        except OSError:
            return False


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    add_model(folder / "models", "net", classifier("n, 3, h, w"))
    add_model(folder / "models", "broken", Path(__file__))
    with serve(folder / "models") as server:
        target = urllib.parse.urlsplit(server.metrics_url).netloc
        prometheus = Prometheus(folder / "prometheus", target)
        try:
            wait_until(prometheus.has_scraped)
            # A rate needs each series to grow between two scrapes.
            for side in (9, 10):
                server.infer("net", noise(1, 3, side, side))
                assert_refused(lambda: server.infer("net", noise(1)), "INVALID_ARGUMENT")
                scraped_since = f"timestamp(up) > {time.time()}"
                wait_until(lambda query=scraped_since: prometheus.query(query))
            yield prometheus
        finally:
            prometheus.process.kill()
            prometheus.process.wait()


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_every_query_of_the_dashboard_has_data(prometheus, panel):
    assert panel["targets"]
    for target in panel["targets"]:
        expression = target["expr"].replace("$__rate_interval", "5m").replace("$model", "net")
        series = prometheus.query(expression)
        assert series, expression
        for one in series:
            assert math.isfinite(float(one["value"][1])), (expression, one)
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= one["metric"].keys()


def test_the_dashboard_offers_every_model(prometheus):
    (variable,) = (item for item in DASHBOARD["templating"]["list"] if item["name"] == "model")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert {one["metric"][label] for one in prometheus.query(metric)} == {"net", "broken"}


def test_the_alerts_read_metrics_that_exist_and_notice_a_broken_model(prometheus):
    for metric in {name for rule in RULES for name in re.findall(r"convserve_\w+", rule["expr"])}:
        assert prometheus.query(metric), metric
    (alert,) = wait_until(lambda: prometheus.query('ALERTS{alertname="ConvserveModelFailed"}'))
    assert alert["metric"]["model"] == "broken"


def test_each_alert_fires_when_it_should():
    run(TOOLS / "promtool", "check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    run(TOOLS / "promtool", "test", "rules", ALERT_TESTS)
    tests = yaml.safe_load(ALERT_TESTS.read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"] if "exp_alerts" in case]
    assert {case["alertname"] for case in cases} == {rule["alert"] for rule in RULES}
