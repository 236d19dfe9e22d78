"""`tailrace verify`. pyiceberg does the tampering."""

import re

import pyarrow as pa

from harness import outside_writer, wait_for

ITEMS = """create table items (id int primary key, n smallint, v text);
    insert into items select g, g, 'v' || g from generate_series(1, 50) g"""


def verify(pipeline, *tables, expect=0):
    return pipeline.call("verify", *tables, expect=expect).stdout


def findings(said):
    return re.findall(r"^  (differs|missing|extra|doubled) +(.*)$", said, re.MULTILINE)


def tamper(lake, table, remove=None, add=()):
    with outside_writer(lake, table) as written:
        if remove:
            written.delete(remove)
        if add:
            written.append(pa.Table.from_pylist(add, written.schema().as_arrow()))


def test_a_tampered_a_missing_a_doubled_and_an_extra_row_are_found_under_writes(source, lake, pipeline, bank):
    source.execute(ITEMS)
    pipeline.run_once()
    assert "public.items: 50 rows equal" in verify(pipeline)
    rows = [{"id": 7, "n": 7, "v": "forged"}, {"id": 20, "n": 20, "v": "v20"}, {"id": 99, "n": 0, "v": None}]
    tamper(lake, "items", remove="id in (7, 13)", add=rows)
    with bank.busy():
        said = verify(pipeline, expect=1)
    assert findings(said) == [("differs", "id=7"), ("missing", "id=13"), ("doubled", "id=20"), ("extra", "id=99")]
    assert re.search(r"accounts: \d+ rows equal", said) and re.search(r"ledger: \d+ rows equal", said)
    assert "items" not in verify(pipeline, "accounts")


def test_a_busy_source_and_a_running_worker_show_no_difference(source, pipeline, bank):
    pipeline.start_synced()
    with bank.busy():
        for _ in range(5):
            assert verify(pipeline).count("rows equal") == 2


def test_changes_that_a_stopped_worker_lacks_are_allowed_for_and_nothing_is_touched(source, lake, pipeline):
    source.execute(ITEMS)
    pipeline.run_once()
    source.script("""update items set v = 'new' where id <= 3; delete from items where id = 4;
        update items set id = 60 where id = 5; insert into items values (61, 0, '')""")
    source.wait_slot_released()
    state = lambda: (source.slot("confirmed_flush_lsn"), {path: lake.read_file(path) for path in lake.paths()})  # noqa: E731
    before = state()
    assert "public.items: 45 rows equal; 5 more changed" in verify(pipeline)
    assert state() == before
    slots = "select count(*) from pg_replication_slots where database = current_database()"
    wait_for(lambda: source.value(slots) == 1, "the temporary slots to go")

    tamper(lake, "items", add=[{"id": 1, "n": 1, "v": "v1"}])
    assert findings(verify(pipeline, expect=1)) == [("doubled", "id=1")]


def test_a_keyless_table_is_compared_as_a_multiset(source, lake, pipeline):
    source.execute("""create table tags (n int, v text); alter table tags replica identity full;
        insert into tags values (1, 'a'), (1, 'a'), (2, 'b'), (2, 'b'), (3, 'c')""")
    pipeline.run_once()
    source.script("insert into tags values (1, 'a'); update tags set v = 'd' where n = 3")
    assert "6 rows equal" in verify(pipeline)
    tamper(lake, "tags", remove="n = 2", add=[{"n": 2, "v": "b"}, {"n": 1, "v": "a"}])
    assert findings(verify(pipeline, expect=1)) == [("doubled", "n=1, v=a"), ("missing", "n=2, v=b")]


def test_transforms_and_soft_deletes_are_honoured(source, lake, pipeline):
    source.execute(f"{ITEMS}; {ITEMS.replace('items', 'kept')}")
    transform = "select id as key, n * 2 as twice from dual where n > 10"
    tables = [{"name": "items", "target": "big", "transform": transform}, {"name": "kept", "mode": "SoftDelete"}]
    pipeline.configure(tables=tables).run_once()
    source.execute("delete from kept where id <= 5")
    pipeline.run_once()
    source.execute("update items set n = 61 - n where id in (1, 50, 49); update items set n = 0 where id = 48")
    said = verify(pipeline)
    assert "public.items: 37 rows equal" in said and "public.kept: 45 rows equal" in said
    tamper(lake, "big", add=[{"key": 2, "twice": 4}])
    assert findings(verify(pipeline, "big", expect=1)) == [("extra", "key=2")]


def test_many_differences_are_counted_and_the_first_are_listed(source, pipeline):
    source.execute("create table items (id int primary key, n int); insert into items select generate_series(1, 300)")
    pipeline.configure(source={"start": {"mode": "SnapshotOnly"}}).call("run")
    assert "300 rows equal" in verify(pipeline)
    source.execute("update items set n = 1")
    said = verify(pipeline, expect=1)
    assert "300 keys differ" in said and findings(said) == [("differs", f"id={id}") for id in range(1, 101)]


def test_a_table_that_cannot_be_compared_says_why_and_is_never_called_equal(source, pipeline):
    entries = {"items": {}, "log": {"mode": "Changelog"}, "archive": {"operations": ["Insert"]}}
    for name in entries:
        source.execute(ITEMS.replace("items", name))
    pipeline.configure(tables=[{"name": name, **fields} for name, fields in entries.items()])
    assert "run it first" in pipeline.call("verify", expect=1).stderr
    pipeline.run_once()
    said = verify(pipeline)
    assert "log: not compared: a Changelog" in said and "archive: not compared: its operations" in said
    assert "not compared" in verify(pipeline, "log", "items", expect=1)
    assert "no table public.nope" in pipeline.call("verify", "nope", expect=1).stderr

    for change, cause in [("truncate items", "truncated"), ("alter table items add extra int default 1", "extra")]:
        source.execute(change)
        assert re.search(f"items: not compared: .*{cause}", verify(pipeline, expect=1))
        pipeline.run_once()
        assert "rows equal" in verify(pipeline)

    source.wait_slot_released()
    source.execute("select pg_drop_replication_slot(%s)", *source.slots())
    assert "SlotLost" in pipeline.call("verify", expect=1).stderr


def test_the_servers_own_casts_tell_which_columns_are_off(source, lake, pipeline):
    source.execute("""create table t (id int primary key, x float8, at timestamptz, tags text[], fine numeric(3, 1));
        insert into t values (1, 0.1::float8 + 0.2, '2024-01-01 00:00+00', '{a b,c}', 1.5),
        (2, 'NaN', null, '{}', 0)""")
    pipeline.run_once()
    assert "2 rows were also checked by the server's own casts" in verify(pipeline)
    row = lake.rows("t")[0]
    tamper(lake, "t", "id = 1", [row | {"x": 0.3, "at": row["at"].replace(hour=9), "tags": ["a", "b c"]}])
    miscast = re.findall(r"miscast  (\w+) in 1 of 2 sampled rows, as in id=1", verify(pipeline, expect=1))
    assert miscast == ["x", "at", "tags"]


def test_a_table_that_has_stopped_fails_and_one_that_never_flowed_does_not(source, pipeline):
    for name in ("named", "matched", "fine"):
        source.execute(ITEMS.replace("items", name))
    source.execute("create table keyless (n int)")
    pipeline.configure(tables=[{"name": "named", "mode": "Changelog"}, {"pattern": r"public\.(matched|fine|keyless)"}])
    pipeline.run_once()
    assert "keyless: not compared" in verify(pipeline)
    source.execute("alter table matched drop constraint matched_pkey; alter table named rename to other")
    for _ in ("before the worker has seen it", "and after"):
        assert re.findall(r"public.(\w+) has stopped following", verify(pipeline, expect=1)) == ["matched", "named"]
        pipeline.run_once(expect=None)


def test_a_column_that_only_the_history_still_has_is_left_out(source, lake, pipeline):
    source.execute(ITEMS)
    pipeline.configure(tables=[{"name": "items", "mode": "SoftDelete"}]).run_once()
    source.script("delete from items where id = 1; alter table items drop n; update items set v = 'new' where id = 2")
    pipeline.run_once()
    assert "n" in lake.rows("items")[0]
    assert "49 rows equal" in verify(pipeline)
