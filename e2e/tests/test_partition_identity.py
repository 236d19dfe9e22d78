"""Partitions whose replica identity is not their root's."""

import pytest

from harness import assert_mirrors, assert_table_equals
from harness.findings import check, mend, only_error

ROOT = "create table t (id int not null, part int not null, v text {}) partition by list (part);"
OWN_KEYS = f"""{ROOT.format("")}
    create table p1 partition of t (primary key (id)) for values in (1);
    create table p2 (v text, part int not null, id int primary key);
    alter table t attach partition p2 for values in (2);
    insert into t values (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'c'), (4, 2, 'd');"""
FULL_WITH_KEY = f"""{ROOT.format(", primary key (id, part)")}
    create table p1 partition of t for values in (1); insert into t values (1, 1, 'a'), (2, 1, 'b');
    alter table t replica identity full; alter table p1 replica identity full;"""


def full(*tables):
    return "".join(f"alter table {table} replica identity full;" for table in tables)


def flow(source, worker, *changes):
    for change in changes:
        source.execute(change)
        worker.wait_synced()


@pytest.mark.parametrize("change", ["delete from t where id = 1", "update t set v = 'e' where id = 2"])
def test_a_partition_that_logged_only_its_key_for_a_while_is_copied_again(source, lake, pipeline, change):
    source.execute(OWN_KEYS + full("t", "p1", "p2"))
    worker = pipeline.start_synced()
    flow(source, worker, f"alter table p1 replica identity default; {change}; {full('p1')}")
    assert_mirrors(source, lake)
    copied = worker.copied_rows()
    flow(source, worker, "update t set v = null", "delete from t where id > 1")
    assert_mirrors(source, lake)
    assert worker.copied_rows() == copied


def test_a_partition_that_logged_another_key_for_a_while_is_copied_again(source, lake, pipeline):
    source.execute(f"""{ROOT.format("not null, primary key (id, part)")} create table p1 partition of t default;
        create unique index other on p1 (v); insert into t values (1, 1, 'a')""")
    pipeline.run_once()
    source.execute("""alter table p1 replica identity using index other; update t set id = 2;
        alter table p1 replica identity default""")
    pipeline.run_once()
    assert_mirrors(source, lake)


NEW_PARTITION = (
    "create table p2 partition of t for values in (2)",
    "insert into t values (3, 2, 'c'), (4, 2, 'd'), (5, 2, 'e')",
    "update t set v = 'f' where id in (2, 4); delete from t where id in (1, 3); update t set id = 6 where id = 5",
)


@pytest.mark.parametrize("entry", [{}, {"transform": "select * from dual where id > 0"}], ids=["plain", "filtered"])
def test_a_new_partition_needs_only_the_key_of_a_full_root(source, lake, pipeline, entry):
    source.execute(FULL_WITH_KEY.replace("v text", "v varchar(9)"))
    worker = pipeline.configure(tables=[{"name": "t", **entry}]).start_synced()
    flow(source, worker, *NEW_PARTITION)
    assert_mirrors(source, lake)
    assert worker.copied_rows() == 2


def test_a_row_deleted_from_such_a_partition_keeps_its_values(source, lake, pipeline):
    source.execute(FULL_WITH_KEY)
    flow(source, pipeline.configure(tables=[{"name": "t", "mode": "SoftDelete"}]).start_synced(), *NEW_PARTITION)
    assert {row["id"]: row["v"] for row in lake.rows("t") if row["_deleted"]} == {1: "a", 3: "c", 5: "e"}


def test_its_messages_do_not_pass_off_missing_values_as_null(source, pipeline, queue):
    source.execute(FULL_WITH_KEY)
    flow(source, pipeline.configure(tables=[{"name": "t"}]).start_synced(), *NEW_PARTITION)
    deleted = [message.json["before"] for message in queue.take() if message.json["op"] == "d"]
    assert deleted[:2] == [{"id": 1, "part": 1, "v": "a"}, {"id": 3, "part": 2}]


def test_a_root_with_no_key_goes_by_the_key_of_its_partitions(source, lake, pipeline):
    source.execute(OWN_KEYS)
    worker = pipeline.configure(tables=[{"name": "t"}]).start_synced()
    flow(
        source,
        worker,
        "create table p3 partition of t (primary key (id)) for values in (3)",
        "update t set v = 'e' where id = 3; update t set part = 3 where id = 1; delete from t where id = 4",
        "update t set id = 5 where id = 2; insert into t values (5, 2, 'in two partitions')",
    )
    assert_mirrors(source, lake)
    assert worker.copied_rows() == 4

    for change in ("update p1 set v = 'one of two'", "delete from p2 where id = 5"):
        flow(source, worker, change)
        assert_mirrors(source, lake)
    pipeline.call("verify")


def test_soft_deletes_go_by_that_key_and_stall_if_it_repeats(source, lake, pipeline):
    source.execute(OWN_KEYS)
    pipeline.configure(tables=[{"name": "t", "mode": "SoftDelete"}]).run_once()
    source.execute("delete from t where id = 3; update t set part = 2 where id = 2")
    pipeline.run_once()
    assert [(row["id"], row["v"]) for row in lake.rows("t") if row["_deleted"]] == [(3, "c")]
    source.execute("insert into t values (1, 2, 'in two partitions')")
    pipeline.run_to_stall("KeyMissing")


def test_a_table_that_skips_deletes_must_be_told_that_the_key_is_unique(source, lake, pipeline):
    source.execute(OWN_KEYS)
    entry = {"name": "t", "operations": ["Insert", "Update"]}
    assert '`key: ["id"]`' in only_error(pipeline.configure(tables=[entry]), "KeyMissing").fix
    worker = pipeline.configure(tables=[entry | {"key": ["id"]}]).start_synced()
    flow(source, worker, "update t set v = 'e' where id = 1; delete from t")
    assert [row["v"] for row in lake.rows("t")] == list("ebcd")


@pytest.mark.parametrize(
    ("flaw", "said"),
    [
        ("create table p3 partition of t default", "public.p3, a partition of public.t, has no replica identity"),
        ("create table p3 partition of t (primary key (v)) default", "do not all have the same key"),
    ],
    ids=["keyless", "another-key"],
)
def test_partitions_that_agree_on_no_key_are_named_and_mended(source, lake, pipeline, flaw, said):
    source.execute(f"{OWN_KEYS} {flaw}; insert into t values (5, 3, 'e')")
    [finding] = mend(pipeline.configure(tables=[{"name": "t"}]), "ReplicaIdentityMissing")
    assert said in finding.message
    flow(source, pipeline.start_synced(), "update t set v = v || '+'; delete from t where id = 1")
    assert_mirrors(source, lake)


def test_partitions_that_log_whole_rows_need_nothing_of_their_root(source, lake, pipeline):
    source.execute(OWN_KEYS + full("p1", "p2"))
    assert check(pipeline.configure(tables=[{"name": "t"}])) == []
    flow(source, pipeline.start_synced(), "update t set id = 1 where id = 3; delete from p1 where id = 1")
    assert_table_equals(lake, "t", source.rows("select * from t"))
