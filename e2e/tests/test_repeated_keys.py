"""A `key` that the source does not keep unique never costs a row."""

import re

import pyarrow as pa
import pytest

from harness import Pipeline, Source, assert_table_equals, outside_writer


def create(source: Source, rows: str) -> None:
    source.execute(f"""create table t (code int not null, v text); alter table t replica identity full;
        insert into t values {rows}""")


def keyed(pipeline: Pipeline, **entry: object) -> Pipeline:
    return pipeline.configure(tables=[{"name": "t", "key": ["code"], **entry}])


def live(pipeline: Pipeline) -> list[tuple[int, str]]:
    return sorted((row["code"], row["v"]) for row in pipeline.lake.rows("t") if not row.get("_deleted"))


def apply_printed_sql(source: Source, said: str) -> None:
    source.execute(re.findall(r"ALTER TABLE .*?;", said)[0])


def test_a_mirror_keeps_every_row_and_claims_no_identifier_until_an_index_backs_it(source, lake, pipeline):
    create(source, "(1, 'a'), (1, 'b')")
    keyed(pipeline).run_once()
    source.execute("insert into t values (1, 'c'); update t set v = 'd' where v = 'a'; delete from t where v = 'b'")
    pipeline.run_once()
    assert live(pipeline) == [(1, "c"), (1, "d")]
    assert lake.table("t").schema().identifier_field_ids == []

    source.execute("delete from t where v = 'c'; create unique index on t (code)")
    pipeline.call("resync", "public.t")
    pipeline.run_once()
    assert lake.table("t").schema().identifier_field_names() == {"code"}
    source.execute("drop index t_code_idx; insert into t values (1, 'e')")
    pipeline.run_once()
    assert live(pipeline) == [(1, "d"), (1, "e")]
    assert lake.table("t").schema().identifier_field_ids == []


def test_a_mirror_that_is_never_copied_keeps_every_row(source, lake, pipeline):
    create(source, "(0, 'before')")
    keyed(pipeline).configure(source={"start": {"mode": "Latest"}}).run_once()
    source.execute("insert into t values (1, 'a'), (1, 'b'); update t set v = 'after' where code = 0")
    pipeline.run_once()
    assert_table_equals(lake, "t", source.rows("select * from t"))


def test_a_copy_with_one_key_twice_stalls_until_the_key_is_unique(source, pipeline):
    create(source, "(1, 'a'), (2, 'b'), (1, 'c')")
    assert "code=1" in keyed(pipeline, mode="SoftDelete").run_to_stall("KeyMissing")
    keyed(pipeline, mode="SoftDelete", key=["code", "v"]).run_once()
    assert live(pipeline) == [(1, "a"), (1, "c"), (2, "b")]


@pytest.mark.parametrize(
    ("statement", "fix"),
    [
        ("insert into t values (1, 'twin')", "resync"),
        ("insert into t values (4, 'x'), (4, 'twin')", "key"),
        ("update t set code = 1, v = 'twin' where code = 2", "resync"),
    ],
)
def test_a_change_that_repeats_a_key_stalls_and_the_fixes_keep_history(source, lake, pipeline, statement, fix):
    create(source, "(1, 'a'), (2, 'b'), (3, 'revived'), (9, 'gone')")
    keyed(pipeline, mode="SoftDelete").run_once()
    source.execute("delete from t where code in (3, 9)")
    pipeline.run_once()
    source.execute("insert into t values (3, 'again'); delete from t where code = 3; insert into t values (3, 'c')")
    pipeline.run_once()

    source.execute(statement)
    assert "not unique" in pipeline.run_to_stall("KeyMissing")
    if fix == "resync":
        source.execute("delete from t where v = 'twin'")
        pipeline.call("resync", "public.t")
    else:
        keyed(pipeline, mode="SoftDelete", key=["code", "v"])
    pipeline.run_once()
    assert live(pipeline) == source.query("select code, v from t order by 1, 2")
    assert any(row["v"] == "gone" for row in lake.rows("t"))


@pytest.mark.parametrize("mode", ["Mirror", "SoftDelete"])
def test_filtered_operations_need_a_unique_index(source, pipeline, mode):
    create(source, "(1, 'a')")
    source.execute("alter table t alter code drop not null; create unique index on t (code)")
    said = keyed(pipeline, mode=mode, operations=["Insert", "Update"]).run_to_stall("KeyMissing")
    assert "(code)" in said
    apply_printed_sql(source, said)
    pipeline.run_once()
    source.execute("delete from t; insert into t values (2, 'b')")
    pipeline.run_once()
    assert live(pipeline) == [(1, "a"), (2, "b")]

    # For a while nothing keeps the key unique, so the stream alone is not trusted.
    source.execute("""drop index t_code_idx; alter table t drop constraint t_code_key;
        insert into t values (2, 'twin'); delete from t where v = 'twin'; alter table t add unique (code)""")
    pipeline.run_once()
    assert live(pipeline) == [(1, "a"), (2, "b")]


def test_a_key_that_comes_back_after_a_skipped_delete_is_no_repeat(source, pipeline):
    create(source, "(1, 'a')")
    source.execute("create unique index on t (code)")
    keyed(pipeline, mode="SoftDelete", operations=["Insert"]).run_once()
    source.execute("delete from t; insert into t values (1, 'b')")
    pipeline.run_once()
    assert live(pipeline) == [(1, "b")]


def test_an_adopted_table_needs_a_unique_index(source, lake, pipeline):
    create(source, "(1, 'a')")
    theirs = pa.table({"code": pa.array([7], pa.int32()), "v": ["theirs"]})
    with outside_writer(lake, "t", create=theirs.schema) as table:
        table.append(theirs)
    said = keyed(pipeline).configure(ifTargetExists="Adopt").run_to_stall("KeyMissing")
    apply_printed_sql(source, said)
    pipeline.run_once()
    assert live(pipeline) == [(1, "a"), (7, "theirs")]
