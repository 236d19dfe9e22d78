"""Spark reads the tables, and maintains them beside a running worker. `make test-spark` runs these."""

import pytest

from harness import Rows, assert_mirrors, evolving

DELETES = ["Position", "DeletionVector", "CopyOnWrite"]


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
