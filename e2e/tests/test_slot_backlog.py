"""Taking over another tool's slot: all that it holds lands, and no printed fix loses any of it."""

import pytest
import yaml

from harness import assert_mirrors
from harness.findings import check, mend, only_error

PARTITIONED = """create table t (id int, part int, v text, primary key (id, part)) partition by list (part);
    create table plain partition of t for values in (1);
    create table reordered (v text, gone int, part int not null, id int not null);
    alter table reordered drop gone;
    alter table t attach partition reordered for values in (2);
    create table deep partition of t for values in (3) partition by hash (id);
    create table deep0 partition of deep for values with (modulus 1, remainder 0)"""
BACKLOG = """insert into t values (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c'), (4, 2, 'd');
    update t set v = 'e' where id = 2; delete from t where id = 4"""


def take_over(pipeline, tables="all tables", named="theirs", two_phase=False):
    slot = f"theirs_{pipeline.source.name}"
    pipeline.source.execute(f"create publication theirs for {tables}")
    pipeline.source.execute("select pg_create_logical_replication_slot(%s, 'pgoutput', false, %s)", slot, two_phase)
    publication = {"name": named, "manage": False}
    pipeline.configure(source={"start": {"mode": "Slot"}, "slot": {"name": slot}, "publication": publication})
    pipeline.configure(tables=[{"name": "t"}])


@pytest.mark.parametrize(
    "tables",
    ["all tables", "table plain, reordered, deep with (publish_via_partition_root)", "table t"],
)
def test_changes_under_the_names_of_partitions_land_in_their_root(own_postgres, source, lake, pipeline, tables):
    source.execute(f"{PARTITIONED}; insert into t values (0, 1, 'before the slot')")
    take_over(pipeline, tables)
    source.script(BACKLOG)
    mend(pipeline, "PublicationMismatch")
    source.execute("insert into t values (5, 2, 'f')")
    pipeline.run_once()
    assert [tuple(row.values()) for row in lake.rows("t")] == [(1, 1, "a"), (2, 2, "e"), (3, 3, "c"), (5, 2, "f")]


def test_changes_under_the_names_of_partitions_are_sent_as_their_roots(source, pipeline, queue):
    source.execute(PARTITIONED)
    take_over(pipeline)
    source.script(f"{BACKLOG}; truncate t")
    mend(pipeline, "PublicationMismatch")
    pipeline.run_once()
    messages = queue.take()
    assert {message.json["source"]["table"] for message in messages} == {"t"}
    assert [message.json["op"] for message in messages] == list("ccccudt")
    assert messages[4].json["after"] == {"id": 2, "part": 2, "v": "e"}


@pytest.mark.parametrize("truncated", ["t", "reordered"])
def test_a_truncate_under_the_names_of_partitions_is_followed(source, lake, pipeline, truncated):
    source.execute(PARTITIONED)
    take_over(pipeline)
    source.script(f"{BACKLOG}; truncate {truncated}; insert into t values (5, 2, 'f')")
    mend(pipeline, "PublicationMismatch")
    pipeline.run_once()
    assert_mirrors(source, lake)


def test_a_changelog_gets_what_came_under_a_partitions_name_and_not_what_came_before_it_joined(source, lake, pipeline):
    source.execute(f"{PARTITIONED}; create publication theirs for all tables with (publish_via_partition_root)")
    pipeline.configure(source={"publication": {"name": "theirs", "manage": False}})
    pipeline.configure(tables=[{"name": "t", "mode": "Changelog"}]).run_once()
    source.script("""alter publication theirs set (publish_via_partition_root = false);
        insert into t values (1, 2, 'under its own name');
        alter publication theirs set (publish_via_partition_root = true);
        create table staging (like t including all); insert into staging values (2, 4, 'never in t');
        delete from staging; alter table t attach partition staging for values in (4)""")
    pipeline.run_once()
    assert [row["id"] for row in lake.rows("t") if row["_op"] in "cd"] == [1]


def test_a_table_that_the_slot_has_no_changes_of_is_copied_once_it_is_published(source, lake, pipeline):
    source.execute("create table t (id int primary key); create table u (id int primary key); insert into u values (0)")
    take_over(pipeline, "table u")
    source.execute("insert into t values (1); insert into u values (1)")
    mend(pipeline.configure(tables=[{"name": "t"}, {"name": "u"}]), "PublicationMismatch")
    pipeline.run_once()
    assert lake.rows("t") == lake.rows("u") == [{"id": 1}]


def test_operations_that_the_slot_lacks_are_added_with_a_resync(source, lake, pipeline):
    source.execute("create table t (id int primary key)")
    take_over(pipeline, "table t with (publish = 'insert')")
    source.script("insert into t values (1), (2); delete from t where id = 1")
    statement, command = only_error(pipeline, "PublicationMismatch").fix.split("`")[1::2]
    source.script(statement)
    pipeline.run_once()
    pipeline.call(command.split()[1])
    pipeline.run_once()
    assert_mirrors(source, lake)


@pytest.mark.parametrize("own_postgres", ["18"], indirect=True)
def test_a_mistyped_publication_is_corrected_and_not_created(own_postgres, source, lake, pipeline):
    source.execute("create table t (id int primary key); create publication another")
    take_over(pipeline, named="thiers")
    source.execute("insert into t values (1)")
    fix = only_error(pipeline, "PublicationMismatch").fix
    assert "CREATE" not in fix
    pipeline.configure(source={"publication": yaml.safe_load(fix[fix.index("{") : fix.index("}") + 1])}).run_once()
    assert lake.rows("t") == [{"id": 1}]


def test_a_two_phase_slot_is_made_anew_with_all_that_it_holds(own_postgres, source, lake, pipeline):
    source.execute("create table t (id int primary key)")
    take_over(pipeline, two_phase=True)
    source.execute("begin; insert into t values (1); prepare transaction 'read by the other tool'")
    source.execute("checkpoint")
    source.execute("select pg_replication_slot_advance(%s, %s)", *source.slots(), source.mark())
    source.script("""begin; insert into t values (2); prepare transaction 'kept'; commit prepared 'kept';
        begin; insert into t values (3); prepare transaction 'undone'; rollback prepared 'undone';
        commit prepared 'read by the other tool'""")
    slots, found = source.slots(), check(pipeline)
    assert ["two_phase" in finding.message for finding in found] == [True] * (own_postgres.major >= 15)
    mend(pipeline, *[finding.reason for finding in found])
    pipeline.run_once()
    assert (lake.rows("t"), source.slots()) == ([{"id": 1}, {"id": 2}], slots)
