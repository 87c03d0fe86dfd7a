"""The alert rules and the dashboard's queries, in Debian's Prometheus."""

import json
import re
import subprocess
from pathlib import Path

import httpx

from cdc.sandbox import Server
from tests.support.project import REPOSITORY
from tests.support.waiting import wait_for_value, wait_until

ALERTS = REPOSITORY / "deploy/prometheus/alerts.yml"
SCENARIOS = Path(__file__).with_name("alert_scenarios.yml")
NAMES = set(re.findall(r"alert: (\w+)", ALERTS.read_text()))


class Prometheus(Server):
    def __init__(self, target):
        super().__init__("prometheus")
        self.write("alerts.yml", ALERTS.read_text())
        # A scrape may take as long as its interval.
        settings = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{"job_name": "cdc", "static_configs": [{"targets": [target]}]}],
        }
        self.write("prometheus.yml", json.dumps(settings))

    def command(self):
        files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        return ["prometheus", *files, f"--web.listen-address={self.host}:{self.port}"]

    def is_ready(self):
        return super().is_ready() and self._get("-/ready").is_success

    def api(self, path, **parameters):
        reply = self._get(f"api/v1/{path}", params=parameters)
        assert reply.is_success, reply.text
        return reply.json()["data"]

    def alerts(self):
        """Those that fire, or would once their time has passed."""
        return {each["labels"]["alertname"]: each["annotations"] for each in self.api("alerts")["alerts"]}

    def _get(self, path, **options):
        return httpx.get(f"{self.url}/{path}", trust_env=False, verify=False, timeout=60, **options)


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_when_it_should_and_not_before():
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", SCENARIOS)
    assert set(re.findall(r'alertname="(\w+)"', SCENARIOS.read_text())) == NAMES


def test_a_real_scrape_feeds_the_alerts_and_the_dashboard(
    pipeline, mysql, database, redis_server, cached_view, cleanup
):
    pipeline.listeners(cached_view(), "view")
    prometheus = cleanup.enter_context(Prometheus(pipeline.settings["http"]["listen"]))
    daemon = pipeline.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a'); TRUNCATE {database}.t")
    expected = {
        "CdcQueueUnread": {"summary": "Nothing reads q."},
        "CdcGap": {"summary": "Some changes reached no queue (truncated)."},
    }
    wait_for_value(prometheus.alerts, expected)
    promtool("check", "metrics", input=daemon.get("/metrics").text)
    (group,) = prometheus.api("rules")["groups"]
    assert {rule["name"]: rule.get("lastError") for rule in group["rules"]} == dict.fromkeys(NAMES)

    def panels_without_data():
        def has_data(query):
            query = query.replace("$instance", daemon.listen).replace("$__rate_interval", "5m")
            return bool(prometheus.api("query", query=query)["result"])

        panels = json.loads((REPOSITORY / "deploy/grafana/dashboard.json").read_text())["panels"]
        return [each["title"] for each in panels if not all(has_data(it["expr"]) for it in each["targets"])]

    wait_for_value(panels_without_data, ["Drift at the last verify"])  # none is scheduled
    daemon.kill()
    wait_until(lambda: "CdcDown" in prometheus.alerts())
