"""Spark finds rows by a UUID, which Iceberg's Java library orders otherwise than the specification."""

import uuid

from pyiceberg.expressions import EqualTo, GreaterThan, IsNull

from harness import assert_mirrors

# `owner` has few values, on both sides of the sign bit, so that Parquet would give it a dictionary.
TABLE = """create table t (id uuid primary key, n int, owner uuid, tags uuid[]);
    insert into t select md5(g::text)::uuid, g, md5(nullif(g % 4, 0)::text)::uuid, array[md5(g::text)::uuid]
    from generate_series(1, 60) g"""
LOW, HIGH = "1679091c-5a88-0faf-6fb5-e6087eb1b2dc", "c4ca4238-a0b9-2382-0dcc-509a6f75849b"
CONDITIONS = [
    *(f"id {operator} '{value}'" for operator in ("=", "<", ">=", "<>") for value in (LOW, HIGH)),
    f"id in ('{LOW}', '{HIGH}')",
    f"owner = '{HIGH}'",
    f"owner > '{LOW}'",
    "owner is null",
    "owner is not null",
]


def assert_every_reader_finds_the_rows(source, lake, spark):
    def union(table):
        return " union all ".join(f"select {at} as at, n from {table} where {it}" for at, it in enumerate(CONDITIONS))

    expected = sorted(source.query(union("t")))
    assert sorted((row["at"], row["n"]) for row in spark(union("public.t")).to_pylist()) == expected
    assert spark(f"select n from public.t where array_contains(tags, '{LOW}')")["n"].to_pylist() == [6]
    assert sorted(lake.sql(union(lake.scan("t")))) == expected
    for condition, sql in [
        (EqualTo("id", uuid.UUID(HIGH)), f"id = '{HIGH}'"),
        (GreaterThan("id", uuid.UUID(LOW)), f"id > '{LOW}'"),
        (IsNull("owner"), "owner is null"),
    ]:
        assert len(lake.table("t").scan(condition).to_arrow()) == source.value(f"select count(*) from t where {sql}")
    assert_mirrors(source, lake)


def test_spark_finds_rows_by_a_uuid(source, lake, pipeline, spark):
    source.execute(TABLE)
    pipeline.configure(maintenance={"enabled": False}).run_once()
    source.execute("insert into t values ('00000000-0000-4000-8000-000000000001', 0); delete from t where n = 9")
    pipeline.run_once()
    assert_every_reader_finds_the_rows(source, lake, spark)


def test_spark_finds_rows_in_a_table_that_is_bucketed_by_a_uuid(source, lake, pipeline, spark):
    source.execute(TABLE)
    pipeline.configure(tables=[{"name": "public.t", "partitionBy": ["bucket(3, id)"]}]).run_once()
    assert_every_reader_finds_the_rows(source, lake, spark)


def test_maintenance_rewrites_files_that_have_uuid_bounds(source, lake, pipeline, spark):
    source.execute(TABLE)
    pipeline.run_once()
    spark("call lake.system.rewrite_data_files(table => 'public.t', options => map('rewrite-all', 'true'))")
    assert all(1 in file.lower_bounds for file in lake.live_files("t"))
    worker = pipeline.start_synced()
    worker.wait(lambda: not any(1 in file.lower_bounds for file in lake.live_files("t")), "the rewrite")
    assert worker.copied_rows() == 0
    assert_every_reader_finds_the_rows(source, lake, spark)
