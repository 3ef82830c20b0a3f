"""A real PostgreSQL on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.deploy.support import tool
from yoloserve.service.ray.local import reserve_ports

PASSWORD, ENCODED = "pg-s3cr@t", "pg-s3cr%40t"


class PostgreSQL:
    def __enter__(self):
        self._programs = Path(tool("initdb")).resolve().parent
        self._user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
        self._folder = Path(tempfile.mkdtemp())
        self._port, self._numbers = reserve_ports(1)[0], itertools.count()
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(
            "initdb", "-U", "shop", "--pwfile=password", "-A", "scram-sha-256", "-N", "-EUTF8"
        )
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c dynamic_shared_memory_type=mmap"
        self._run("pg_ctl", "start", "-l", "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def new_database(self, options=""):
        """Its address."""
        server, name = f"postgresql://shop:{ENCODED}@127.0.0.1:{self._port}", next(self._numbers)
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE shop{name} {options}")
        return f"{server}/shop{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, timeout=120)
