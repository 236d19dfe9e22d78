"""A lake that the last release left in the middle of its work is carried on, whole and with no second copy."""

import re

import pytest

from harness import assert_table_equals

ENTRIES = [
    {"name": "mirror", "excludeColumns": ["secret"], "partitionBy": ["bucket(2, n)"]},
    {"name": "soft", "mode": "SoftDelete", "excludeColumns": ["secret"]},
    {"name": "log", "mode": "Changelog", "excludeColumns": ["secret"]},
]
NAMES = [entry["name"] for entry in ENTRIES]
KEPT = "id, n, mood, price, pad"


def create(source, rows, sparse=None):
    """The table `sparse` has one row a page, which makes its copy several chunks."""
    source.execute("create type mood as enum ('fine')")
    for table in NAMES:
        source.execute(f"""create table {table} (id uuid primary key, n int, mood mood default 'fine',
                price money default 1.5, pad char(500) default '', secret text default 'hidden')
                with (fillfactor = {10 if table == sparse else 100});
            insert into {table} select md5(g::text)::uuid, g from generate_series(1, {rows}) g""")


def change(source, step):
    """Inserts the row -step, updates the row 10 + step and deletes the row 20 + step."""
    statements = f"""insert into {{0}} values (md5('-{step}')::uuid, -{step});
        update {{0}} set price = 7 where n = {10 + step}; delete from {{0}} where n = {20 + step};"""
    source.execute("".join(statements.format(table) for table in NAMES))


def assert_whole(source, lake, pipeline):
    """The changelog is replayed, so each mode has to give the source's rows."""
    assert_table_equals(lake, "mirror", source.rows(f"select {KEPT} from mirror"))
    soft, log = lake.rows("soft"), sorted(lake.rows("log"), key=lambda row: (row["_lsn"], row["_seq"]))
    replayed = {row["id"]: row for row in log}.values()
    expected = sorted(source.query("select id::text, n, price::text from mirror"))
    for live in ([row for row in soft if not row["_deleted"]], [row for row in replayed if row["_op"] != "d"]):
        assert sorted((row["id"], row["n"], row["price"]) for row in live) == expected
    assert "secret" not in soft[0] and "secret" not in log[0]
    assert pipeline.call("verify").stdout.count("rows equal") == 2


@pytest.mark.parametrize("lake", ["iceberg-file", "iceberg-s3", "ducklake-sqlite", "ducklake-postgres"], indirect=True)
def test_a_stream_goes_on_from_a_crash_between_commit_and_acknowledgement(source, lake, pipeline, released):
    create(source, 50)
    source.execute("""create table parts (num int, v text) partition by list (num);
        create table part partition of parts default; insert into parts values (1, 'a'), (1, 'a');
        alter table parts replica identity full; alter table part replica identity full""")
    pipeline.configure(tables=[*ENTRIES, {"name": "parts", "mode": "Changelog", "textColumns": ["num"]}])
    with released():
        pipeline.run_once()
        change(source, 1)
        pipeline.run_once()
        worker = pipeline.start(failpoints="after-commit=panic")
        change(source, 2)
        worker.wait_crash()
    history = {table: lake.rows(table) for table in ("soft", "log")}
    change(source, 3)

    pipeline.call("check")
    worker = pipeline.start_synced()
    change(source, 4)
    source.execute("insert into parts values (2, 'b')")
    worker.wait_synced()
    assert worker.copied_rows() == 0 and "copying" not in worker.log, worker.log
    assert_whole(source, lake, pipeline)
    soft, log = lake.rows("soft"), lake.rows("log")
    assert sorted(row["n"] for row in soft if row["_deleted"]) == [21, 22, 23, 24]
    assert {row["n"] for row in history["soft"] if row not in soft} <= {12, 13, 14, 22, 23, 24}
    assert all(row in log for row in history["log"]) and len(log) == 50 + 4 * 3
    assert len(lake.rows("parts")) == 3


@pytest.mark.parametrize(
    ("lake", "long"),
    [
        ("iceberg-s3", "mirror"),
        ("iceberg-file", "soft"),
        ("iceberg-file", "log"),
        ("ducklake-postgres", "mirror"),
        ("ducklake-sqlite", "soft"),
        ("ducklake-sqlite", "log"),
    ],
    indirect=["lake"],
)
def test_a_long_copy_goes_on_from_its_bookmark(long, source, lake, pipeline, released):
    rows = 3000
    create(source, rows, sparse=long)
    pipeline.configure(source={"copy": {"parallelism": 1, "checkpointInterval": "1ms"}})
    with released():
        pipeline.configure(tables=[entry for entry in ENTRIES if entry["name"] != long]).run_once()
        crashed = pipeline.configure(tables=ENTRIES).start(failpoints="copy-bookmarked=panic")
        crashed.wait_crash()
    [saved] = map(int, re.findall(r"copied so far .* rows=(\d+)", crashed.log))
    assert 0 < saved < rows
    pipeline.lose_disk()
    change(source, 1)

    worker = pipeline.start_synced()
    assert "resuming its copy" in worker.log and "starts over" not in worker.log, worker.log
    # The three keys that changed meanwhile may be read again.
    assert worker.copied_rows() <= rows - saved + 3
    change(source, 2)
    worker.wait_synced()
    assert_whole(source, lake, pipeline)
