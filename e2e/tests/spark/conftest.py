"""One Spark for all these tests, with each test's lake in its warehouse."""

import json
import subprocess
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from harness import IcebergLake
from harness.servers import TESTBED_HOME, clean_environment


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture
def lake(warehouse, source):
    return IcebergLake(warehouse / source.name)


@pytest.fixture(scope="session")
def session(warehouse, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("spark")
    command = [TESTBED_HOME / "spark/bin/python", Path(__file__).with_name("driver.py"), f"file://{warehouse}", scratch]
    env = clean_environment() | {"SPARK_LOCAL_IP": "127.0.0.1"}
    with subprocess.Popen(
        command, cwd=scratch, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as driver:

        def run(query):
            folder = scratch / uuid.uuid4().hex
            print(json.dumps([query, str(folder)]), file=driver.stdin, flush=True)
            error = next(line for line in driver.stdout if line.startswith("answer:")).removeprefix("answer:").strip()
            assert not error, json.loads(error)
            return pq.read_table(folder) if folder.exists() else None

        yield run


@pytest.fixture
def spark(session, source):
    """In a query, `public` is the namespace of this test's lake."""
    return lambda query: session(query.replace("public.", f"lake.{source.name}.public."))
