import json
import math

import httpx

from tests.support.server import answers, wait_until
from yoloserve.service.ray.local import reserve_ports

from .support import ROOT, running, tool

DASHBOARD = (ROOT / "deploy/grafana/yoloserve.json").read_text()


def check_queries(server, folder, of_cameras):
    """Prometheus scrapes the server, and finds a number for the cameras' queries, or the others."""
    program, address = tool("prometheus"), f"127.0.0.1:{reserve_ports(1)[0]}"
    job = {"job_name": "yoloserve", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    if server.key:
        job["authorization"] = {"credentials": server.key}
    config = {"global": {"scrape_interval": "2s"}, "scrape_configs": [job]}
    (folder / "config.yaml").write_text(json.dumps(config))
    options = [f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"]
    picture = (ROOT / "service/web/sample.jpg").read_bytes()
    panels = json.loads(DASHBOARD)["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries = [query for query in queries if ("yoloserve_camera" in query) == of_cameras]
    assert queries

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
        for query in queries:
            wait_until(lambda query=query: has_numbers(query), 60)
