"""These tests run through e2e/cluster-test.sh, each in a namespace of its own."""

import subprocess
import uuid

import pytest

from harness import IcebergLake
from harness.deployed import Deployed


def pytest_configure(config):
    config.addinivalue_line("markers", "disruptive: disturbs or measures the operator, so it runs alone")


@pytest.fixture
def lake(s3):
    return IcebergLake(uuid.uuid4().hex, s3)


@pytest.fixture
def pipeline(source, lake, tmp_path):
    with Deployed(source, lake, tmp_path) as made:
        yield made


@pytest.fixture
def table(source):
    source.execute("create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')")


@pytest.fixture
def console():
    """The link to a console for all namespaces."""
    with subprocess.Popen(["kubectl-tailrace", "console", "-A"], stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().split()[1]
        process.terminate()
