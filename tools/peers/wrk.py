"""Posts one picture again and again with wrk, and reads back its figures."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

SCRIPT = """
wrk.method = "POST"
wrk.body = io.open(os.getenv("PICTURE"), "rb"):read("*a")
wrk.headers["Content-Type"] = os.getenv("CONTENT_TYPE")
function done(summary, latency)
  local e = summary.errors
  print(string.format("[%d, %d, %d, %d, %d, %d]", summary.requests, summary.duration, e.status,
    e.connect + e.read + e.write + e.timeout, latency:percentile(50), latency:percentile(99)))
end
"""


@dataclass(frozen=True)
class Load:
    connections: int
    answered: int
    per_second: float  # answers with status 200
    shed: int  # any other status
    broken: int  # connections that failed
    p50_ms: float
    p99_ms: float


def wrk(
    url: str, picture: Path, connections: int, seconds: int, content_type: str = "image/jpeg"
) -> Load:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(SCRIPT)
        script.flush()
        command = ["wrk", f"-t{min(connections, 2)}", f"-c{connections}", f"-d{seconds}s"]
        command += ["--timeout=60s", "-s", script.name, url]
        output = subprocess.check_output(
            command, env={**os.environ, "PICTURE": str(picture), "CONTENT_TYPE": content_type}
        )
    total, microseconds, shed, broken, p50, p99 = json.loads(output.splitlines()[-1])
    rate = round((total - shed) / microseconds * 1e6, 1)
    return Load(connections, total - shed, rate, shed, broken, p50 / 1000, p99 / 1000)
