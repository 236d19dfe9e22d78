"""`source.start`."""

import pytest

from harness import assert_mirrors

LONG = "x" * 3000
ITEMS = f"""create table items (id int primary key, n int, body text);
    alter table items alter body set storage external;
    insert into items values (1, 0, 'a'), (2, 0, 'b'), (3, 0, '{LONG}')"""


def start(pipeline, mode, **fields):
    return pipeline.configure(source={"start": {"mode": mode, **fields}})


def held(lake):
    return [(row["id"], row["n"]) for row in lake.rows("items")]


@pytest.fixture
def inherited(source, pipeline):
    """The name of the slot that the pipeline is told to use, with a publication that another tool left."""
    source.execute(f"{ITEMS}; create publication dbz_publication for all tables")
    slot = f"debezium_{source.name}"
    pipeline.configure(source={"slot": {"name": slot}, "publication": {"name": "dbz_publication", "manage": False}})
    return slot


def create_slot(source, name):
    source.execute("select pg_create_logical_replication_slot(%s, 'pgoutput')", name)


def test_snapshot_only_copies_at_each_run_and_leaves_nothing_on_the_source(source, lake, pipeline):
    source.execute(f"""{ITEMS}; create table keyless (n int); insert into keyless values (1), (1)""")
    role = source.create_role("noreplication")
    source.execute(f"grant select on items, keyless to {role}")
    start(pipeline, "SnapshotOnly").configure(source={"uri": source.uri(role)}).call("run")
    assert_mirrors(source, lake)
    assert (source.slots(), source.value("select count(*) from pg_publication")) == ([], 0)

    source.execute("delete from items where id = 1")
    pipeline.call("run")
    assert_mirrors(source, lake)


def test_a_snapshot_can_go_on_as_a_stream_and_back(source, lake, pipeline):
    source.execute(ITEMS)
    start(pipeline, "SnapshotOnly").call("run")
    source.execute("delete from items where id = 1")
    start(pipeline, "Initial").run_once()
    assert_mirrors(source, lake)

    assert "SlotLeftBehind" in start(pipeline, "SnapshotOnly").call("run").stderr
    pipeline.call("teardown")
    assert (source.slots(), source.value("select count(*) from pg_publication")) == ([], 0)


def test_latest_skips_the_copy_and_upserts_rows_that_it_never_saw(source, lake, pipeline):
    source.execute(ITEMS)
    start(pipeline, "Latest").run_once()
    assert held(lake) == []
    source.script("""update items set n = 1 where id = 1; update items set n = 2 where id = 1;
        delete from items where id = 2; insert into items values (4, 4, 'd')""")
    pipeline.run_once()
    assert held(lake) == [(1, 2), (4, 4)]


def test_a_table_that_joins_later_or_is_resynced_is_copied(source, lake, pipeline):
    source.execute(ITEMS)
    start(pipeline, "Latest").run_once()
    source.execute("create table later (id int primary key); insert into later values (1)")
    pipeline.run_once()
    assert (lake.rows("later"), held(lake)) == ([{"id": 1}], [])
    pipeline.call("resync", "items")
    pipeline.run_once()
    assert_mirrors(source, lake)


def test_an_absent_toast_value_that_nothing_supplies_is_never_null_unnoticed(source, lake, pipeline):
    source.execute(ITEMS)
    start(pipeline, "Latest").run_once()
    source.execute("update items set n = 1 where id = 3")
    said = pipeline.run_to_stall("UnrepresentableValue")
    assert "body" in said and "id=3" in said and held(lake) == []

    worker = pipeline.configure(onUnrepresentable="SetNull").start_synced()
    assert lake.rows("items") == [{"id": 3, "n": 1, "body": None}]
    assert worker.table("public.items")["nulled"] == 1


def test_full_identity_supplies_the_toast_value_of_an_unseen_row(source, lake, pipeline):
    source.execute(f"{ITEMS}; alter table items replica identity full")
    start(pipeline, "Latest").run_once()
    source.execute("update items set n = 1 where id = 3")
    pipeline.run_once()
    assert lake.rows("items") == [{"id": 3, "n": 1, "body": LONG}]


def test_slot_goes_on_where_another_tool_stopped(inherited, source, lake, pipeline):
    assert inherited in start(pipeline, "Slot").run_to_stall("SlotNotFound")
    assert source.slots() == []
    create_slot(source, inherited)
    source.execute("insert into items values (4, 4, 'consumed')")
    source.execute("select pg_replication_slot_advance(%s, %s)", inherited, source.mark())
    source.script("insert into items values (5, 5, 'waiting'); update items set n = 1 where id = 1")
    pipeline.run_once()
    assert held(lake) == [(1, 1), (5, 5)]
    pipeline.call("teardown")
    assert source.slots() == [inherited]


def test_lsn_takes_the_transactions_that_commit_from_there_on(inherited, source, lake, pipeline):
    create_slot(source, inherited)
    with source.connect() as spanning:
        spanning.execute("begin; insert into items values (6, 6, 'commits after')")
        source.execute("insert into items values (4, 4, 'before')")
        position = source.mark()
        spanning.execute("commit")
    source.execute("insert into items values (5, 5, 'after')")
    start(pipeline, "Lsn", lsn=position).run_once()
    assert held(lake) == [(5, 5), (6, 6)]

    source.execute("delete from items where id = 5")
    pipeline.run_once()
    assert held(lake) == [(6, 6)]


def test_lsn_is_refused_if_the_slot_is_past_it(inherited, source, lake, pipeline):
    position = source.mark()
    source.execute("insert into items values (4, 4, 'gone')")
    create_slot(source, inherited)
    assert position in start(pipeline, "Lsn", lsn=position).run_once(expect=1).stderr
    assert lake.tables() == []


def test_a_copied_mirror_is_copied_again_for_a_toast_value_that_nothing_supplies(source, lake, pipeline):
    # PostgreSQL 14 has no row filter, and so no way to stream an update of a row that it never sent.
    row_filter = "where (id < 3)" if int(source.value("show server_version_num")) >= 150000 else ""
    source.execute(f"{ITEMS}; create publication small for table items {row_filter}")
    pipeline.configure(source={"publication": {"name": "small", "manage": False}}).run_once()
    source.execute("update items set id = 0 where id = 3")
    pipeline.run_once()
    assert_mirrors(source, lake)
