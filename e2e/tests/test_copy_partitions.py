"""A copy of a table with many partitions takes few of the locks that the server's sessions share."""

import re

import pytest

from harness import assert_mirrors

PARTITIONS = 120
RANGE = ("range", "for values from ({n}0) to ({n}0 + 10)")
LIST = ("list", "for values in ({n}0, {n}1, {n}2, {n}3, {n}4, {n}5, {n}6, {n}7, {n}8, {n}9)")
HASH = ("hash", f"for values with (modulus {PARTITIONS}, remainder {{n}})")


@pytest.fixture
def small_lock_table(own_postgres):
    """The server has room for 320 locks and some slack, and the table has 1,700 relations."""
    own_postgres.configure(max_locks_per_transaction="10", max_connections="32", max_prepared_transactions="0")
    own_postgres.configure(max_wal_senders="4", max_worker_processes="1", log_statement="all")
    own_postgres.restart()


def create(source, method, bounds):
    source.execute(f"create table t (id int primary key, v text) partition by {method} (id)")
    source.execute("create index on t (v);" * 12)
    for n in range(PARTITIONS):
        source.execute(f"create table t{n} partition of t {bounds.format(n=n)}")
    if method != "hash":
        source.execute("create table others partition of t default")
    for start in range(-5, PARTITIONS * 10 + 5, 10):
        source.execute(f"insert into t select g, g from generate_series({start}, {start + 9}) g")


def read_only_role(source, pipeline):
    role = source.create_role()
    source.execute(f"grant select on t to {role}; create publication p for table t with (publish_via_partition_root)")
    pipeline.configure(source={"uri": source.uri(role), "publication": {"name": "p", "manage": False}})


def assert_exact(source, lake):
    """A partition at a time, since the whole does not fit."""
    leaves = [
        name
        for (name,) in source.query("select inhrelid::regclass::text from pg_inherits where inhparent = 't'::regclass")
    ]
    rows = sorted(row for leaf in leaves for row in source.query(f"select id, v from {leaf}"))
    assert sorted((row["id"], row["v"]) for row in lake.rows("public.t")) == rows


@pytest.mark.parametrize(
    ("layout", "parent_only"), [(HASH, False), (RANGE, True), (LIST, True)], ids=["owner", "range", "list"]
)
def test_a_copy_locks_one_partition_at_a_time(
    layout, parent_only, own_postgres, small_lock_table, source, lake, pipeline
):
    create(source, *layout)
    if parent_only:
        read_only_role(source, pipeline)
    assert "WARN" not in pipeline.run_once().stderr.replace("WARN WalRetentionUnlimited", "")
    pipeline.call("verify")
    assert_exact(source, lake)


def test_hash_partitions_that_only_the_parent_can_read_are_refused_with_the_grant(
    own_postgres, small_lock_table, source, lake, pipeline
):
    create(source, *HASH)
    read_only_role(source, pipeline)
    said = pipeline.run_to_stall("MissingPrivilege")
    source.script(re.findall(r"fix: (.*)", said)[0])
    pipeline.run_once()
    assert_exact(source, lake)


@pytest.mark.parametrize("layout", [HASH, RANGE], ids=["hash", "range"])
def test_a_resumed_copy_finds_changed_rows_without_locking_every_partition(
    layout, own_postgres, small_lock_table, source, lake, pipeline
):
    create(source, *layout)
    pipeline.configure(source={"copy": {"parallelism": 1, "checkpointInterval": "1ms"}})
    pipeline.start(failpoints="copy-bookmarked=2*off->panic").wait_crash()
    for n in range(PARTITIONS):
        source.execute(f"update t{n} set v = 'new' where id % 2 = 0; delete from t{n} where id % 7 = 0")
    log = pipeline.configure(source={"copy": {"checkpointInterval": "2m"}}).run_once().stderr
    assert "resuming its copy" in log and "shared memory" not in log
    assert_exact(source, lake)


def test_partitions_of_any_layout_are_read_by_a_role_that_may_read_only_some(source, lake, pipeline):
    source.execute("""
        create table t (id int, "a day" date, v text, primary key (id, "a day")) partition by range ("a day");
        create table hashed partition of t for values from ('2026-01-01') to ('2027-01-01') partition by hash (id);
        create table h0 partition of hashed for values with (modulus 2, remainder 0);
        create table h1 partition of hashed for values with (modulus 2, remainder 1);
        create table "the rest" (v text, "a day" date not null, id int not null);
        alter table t attach partition "the rest" default;
        insert into t select g, date '2025-12-01' + g, g from generate_series(1, 500) g;
        create table bare (id int primary key) partition by range (id)""")
    role = source.create_role()
    source.execute(f"""grant select on t, bare, h1, "the rest" to {role};
        create publication p for table t, bare with (publish_via_partition_root)""")
    pipeline.configure(source={"uri": source.uri(role), "publication": {"name": "p", "manage": False}}).run_once()
    assert_mirrors(source, lake)
