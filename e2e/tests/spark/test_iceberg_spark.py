"""Spark reads the tables, and maintains them beside a running worker. `make test-spark` runs these."""

import json
import subprocess
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from harness import IcebergLake, Rows, assert_mirrors, evolving
from harness.servers import TESTBED_HOME, clean_environment

DELETES = ["Position", "DeletionVector", "CopyOnWrite"]


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture
def lake(warehouse, source):
    return IcebergLake(warehouse / source.name)


@pytest.fixture(scope="module")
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


def assert_spark_reads(spark, source, table, where="true"):
    found = Rows.of_arrow(spark(f"select * from public.{table} where {where}"))
    assert found.difference(source.rows(f"select * from {table} where {where}")) is None


@pytest.mark.parametrize("deletes", DELETES)
def test_spark_follows_partitions_and_schema_changes(deletes, source, pipeline, spark):
    source.execute(evolving.SETUP)
    worker = pipeline.configure(destination={"iceberg": {"deletes": deletes}}, tables=[evolving.ENTRY]).start_synced()
    for step in evolving.STEPS:
        source.execute(step)
        worker.wait_synced()
        assert_spark_reads(spark, source, "events")
    assert_spark_reads(spark, source, "events", "region = 'a/b c' and amount > 20 and at < timestamp '2024-02-01'")
    assert len(spark("select partition, record_count from public.events.partitions")) >= 6


@pytest.mark.parametrize("deletes", DELETES)
def test_spark_compacts_and_expires_beside_the_stream(deletes, source, lake, pipeline, bank, spark):
    pipeline.configure(destination={"iceberg": {"deletes": deletes}}, maintenance={"enabled": False})
    worker = pipeline.start_synced()
    copied = worker.copied_rows()
    rewrite = "call lake.system.rewrite_data_files(table => 'public.{}', options => map('rewrite-all', 'true'))"
    expire = "call lake.system.expire_snapshots('public.{}', timestamp '2999-01-01', 1)"
    for table in ("accounts", "ledger"):
        bank.transfer(10)
        worker.wait_synced()
        assert spark(rewrite.format(table))["rewritten_data_files_count"][0].as_py() > 0
        bank.transfer(10)
        worker.wait_synced()
        with bank.busy():
            assert spark(expire.format(table))["deleted_data_files_count"][0].as_py() > 0
    with bank.busy():
        # Spark must see that rows of its input have been deleted meanwhile, or they would come back.
        with pytest.raises(AssertionError, match="Cannot commit|Missing required files"):
            spark(rewrite.format("accounts"))
        pipeline.call("verify")
    worker.wait_synced()
    pipeline.call("verify")
    assert_mirrors(source, lake)
    assert_spark_reads(spark, source, "accounts")
    assert worker.copied_rows() == copied


def test_a_delete_by_spark_is_noticed_and_undone(source, lake, pipeline, bank, spark):
    worker = pipeline.start_synced()
    spark("alter table public.accounts set tblproperties ('write.delete.mode' = 'merge-on-read')")
    spark("delete from public.accounts where id = 50")
    assert len(spark("select id from public.accounts")) == 99
    bank.transfer(1)
    worker.wait_synced()
    assert_mirrors(source, lake)
