import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

JAR = Path("/usr/share/java/postgresql.jar")
PASSWORD = "s3cret-of-the-tests"


@pytest.fixture(scope="session")
def server():
    """A PostgreSQL of our own on 127.0.0.1, which asks for a password."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not programs or not JAR.exists():
        pytest.skip("needs Debian's postgresql and libpostgresql-jdbc-java")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        owner = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if owner:
            shutil.chown(folder, "postgres")

        def call(program, *args):
            subprocess.run(
                [programs / program, "-D", "data", *args], cwd=folder, check=True, capture_output=True, **owner
            )

        call("initdb", "-U", "shop", "-E", "UTF8", "-A", "scram-sha-256", "--pwfile=password", "--no-sync")
        call("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        yield programs, port
        call("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def postgres(server, monkeypatch):
    """An empty database: the `options` that export to it, and `sql` to read it with another client."""
    programs, port = server
    name = f"shop_{os.urandom(4).hex()}"
    for variable, value in {
        "RECSYS_EXPORT_USER": "shop",
        "RECSYS_EXPORT_PASSWORD": PASSWORD,
        "PGPASSWORD": PASSWORD,
    }.items():
        monkeypatch.setenv(variable, value)
    psql = [programs / "psql", "-XAtq", "-h", "127.0.0.1", "-p", str(port), "-U", "shop", "-v", "ON_ERROR_STOP=1"]

    def sql(query, database=name):
        return subprocess.check_output([*psql, "-d", database, "-c", query], text=True).splitlines()

    sql(f"CREATE DATABASE {name}", "postgres")
    url = f"jdbc:postgresql://127.0.0.1:{port}/{name}"
    options = f"--set=export.to={url}", f"--set=export.jars={JAR}"
    return SimpleNamespace(url=url, options=options, sql=sql, psql=[*psql, "-d", name], password=PASSWORD)
