import json
import math
import re

import httpx

from tests.support.server import answers, wait_until
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.server.metrics import Metrics

from .support import ROOT, running, tool

DASHBOARD = (ROOT / "deploy/grafana/yoloserve.json").read_text()


def families(text):
    names = re.findall(r"\byoloserve_\w+", text)
    return {re.sub(r"_(total|bucket|sum|count)$", "", name) for name in names}


def test_the_dashboard_and_the_manual_cover_exactly_the_real_series():
    real = {family.name for family in Metrics().snapshot()}
    assert families(DASHBOARD) == real
    assert families((ROOT / "docs/deployment.md").read_text()) == real


def test_prometheus_finds_a_number_for_every_query(request, tmp_path):
    program, address = tool("prometheus"), f"127.0.0.1:{reserve_ports(1)[0]}"
    server = request.getfixturevalue("server")
    job = {"job_name": "yoloserve", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    config = {"global": {"scrape_interval": "2s"}, "scrape_configs": [job]}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    options = [f"--config.file={tmp_path}/config.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    picture = (ROOT / "service/web/sample.jpg").read_bytes()

    def has_numbers(query):
        server.detect(picture).raise_for_status()
        query = query.replace("$job", "yoloserve").replace("$__rate_interval", "5m")
        reply = client.get("/api/v1/query", params={"query": query})
        assert reply.is_success, reply.text
        return any(math.isfinite(float(row["value"][1])) for row in reply.json()["data"]["result"])

    with (
        running(program, *options, f"--web.listen-address={address}"),
        httpx.Client(base_url=f"http://{address}", timeout=30, trust_env=False) as client,
    ):
        wait_until(lambda: answers(client, "/-/ready"))
        for panel in json.loads(DASHBOARD)["panels"]:
            for target in panel["targets"]:
                wait_until(lambda query=target["expr"]: has_numbers(query), 60)
