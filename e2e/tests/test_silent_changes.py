"""Rows that change with nothing in the stream to show it."""

import pytest

from harness import assert_mirrors


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_a_new_label_that_is_used_renamed_and_given_to_another_is_followed(running, source, lake, pipeline):
    source.execute("create type mood as enum ('ok'); create table t (id int primary key, m mood)")
    worker = pipeline.start_synced()
    worker.freeze() if running else worker.stop()
    source.script("""alter type mood add value 'new'; insert into t values (1, 'new');
        alter type mood rename value 'new' to 'old'; alter type mood add value 'new'""")
    if running:
        worker.thaw()
    (worker if running else pipeline.start()).wait_synced()
    assert lake.rows("t") == [{"id": 1, "m": "old"}]


def test_a_table_is_copied_again_only_when_an_object_that_it_names_is_renamed(source, lake, pipeline):
    source.execute("""create table a (); create table b (); create table c (); create type mood as enum ();
        create table t (id int primary key, r regclass, types regtype[]); insert into t values (1, 'a', '{mood}')""")
    pipeline.configure(tables=[{"name": "t"}]).run_once()

    def copies_after(statements):
        source.script(statements)
        worker = pipeline.start_synced()
        copied = worker.copied_rows()
        worker.stop()
        source.execute("set search_path = pg_catalog")
        assert_mirrors(source, lake, ["t"])
        source.execute("reset search_path")
        return copied > 0

    assert not copies_after("alter table c rename to d; insert into t values (2, 'b', '{int4}'), (3, 0, null)")
    assert copies_after("alter table a rename to c; alter table d rename to a")
    assert copies_after("alter type mood rename to temper")
    assert copies_after("drop table b")
    assert not copies_after("drop table a")


def test_a_dropped_named_table_is_not_forgotten_among_many_others(source, lake, pipeline):
    others = [f"o{number}" for number in range(101)]
    for name in ("named", "kept", *others):
        source.execute(f"create table {name} (id int primary key)")
    worker = pipeline.configure(tables=[{"name": "named"}, {"pattern": ".*"}]).start_synced()
    for names in (["named"], others):
        source.execute(f"drop table {', '.join(names)}")
        worker.wait_synced()
        worker.wait_synced()
    worker.stop()
    source.execute("insert into kept values (1)")
    pipeline.run_once()
    assert lake.rows("kept") == [{"id": 1}]
