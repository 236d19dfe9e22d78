"""`transform` and `excludeColumns`. PostgreSQL's result for the same SELECT is the oracle."""

from datetime import datetime
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
import yaml

from harness import ROOT, assert_table_equals, sql_blocks
from harness.findings import check, only_error

NOTES = """create table notes (id int primary key, n int, body text);
    alter table notes alter body set storage external;
    insert into notes select g, g, repeat(md5(g::text), 100) from generate_series(1, 4) g"""


def shape(pipeline, **fields):
    return pipeline.configure(tables=[{"name": "notes", **fields}])


def assert_selects(source, lake, transform):
    assert_table_equals(lake, "notes", source.rows(transform.replace("from dual", "from notes")))


def test_the_orders_example_gives_its_two_rows_to_a_role_that_can_only_read(source, lake, pipeline):
    example = yaml.safe_load((ROOT / "examples/orders-to-iceberg.yaml").read_text())["spec"]
    role = source.create_role()
    setup, *changes = (block.replace("orders_cdc", role) for block in sql_blocks(ROOT / "examples/orders.sql"))
    source.script(setup)
    reader = {"uri": source.uri(role), "publication": example["source"]["publication"]}
    pipeline.configure(source=reader, tables=example["tables"])

    printed = " ".join(pipeline.call("check").stdout.split())
    for column in ("id long", "amount decimal(10,2)", "status_name string", "sync_source string"):
        assert column in printed
    worker = pipeline.start_synced()
    source.script("".join(changes))
    worker.wait_synced()
    columns = ("id", "customer_name", "amount", "status_name", "updated_at", "sync_source")
    expected = [
        (1001, "Alice Zhang", Decimal("150.75"), "PAID", datetime(2026, 7, 18, 10, 0), "postgresql_cdc"),
        (1003, "Carol Wang", Decimal("42.00"), "PENDING", datetime(2026, 7, 18, 10, 5), "postgresql_cdc"),
    ]
    assert lake.rows("sales_analytics.customer_orders") == [dict(zip(columns, row, strict=True)) for row in expected]


@pytest.mark.parametrize("identity", ["default", "full"])
def test_updates_move_rows_into_and_out_of_the_where(identity, source, lake, pipeline):
    source.execute(f"""create table notes (id int primary key, n int); alter table notes replica identity {identity};
        insert into notes values (1, 1), (2, -2), (3, 3), (4, null), (5, 5), (6, -6), (7, 7), (8, -8)""")
    transform = "select id as key, 100 / n as share from dual where n > 0"
    shape(pipeline, transform=transform).run_once()
    assert_selects(source, lake, transform)
    source.script("""update notes set n = 0 where id = 1; update notes set n = 2 where id = 2;
        update notes set n = null where id = 3; update notes set n = -4 where id = 4;
        update notes set id = 50, n = -5 where id = 5; update notes set id = 60, n = 6 where id = 6;
        delete from notes where id in (7, 8); insert into notes values (9, 9), (10, 0);
        begin; update notes set n = -9 where id = 9; update notes set n = 10 where id = 9; commit""")
    pipeline.run_once()
    assert_selects(source, lake, transform)


def test_a_keyless_table_is_transformed_as_a_multiset(source, lake, pipeline):
    source.execute("""create table notes (n int, tag text); alter table notes replica identity full;
        insert into notes values (1, 'a'), (2, 'A'), (2, 'A'), (-1, 'a'), (3, 'b')""")
    transform = "select upper(tag) as tag from dual where n > 0"
    shape(pipeline, transform=transform).run_once()
    source.script("""delete from notes where n = -1; delete from notes where n = 1;
        update notes set n = -3 where n = 3; insert into notes values (-5, 'c'); update notes set n = 5 where n = -5""")
    pipeline.run_once()
    assert_selects(source, lake, transform)


def test_check_reports_every_bad_transform_and_only_the_sound_table_moves(source, lake, pipeline):
    bad = {
        "joined": "select id from joined join notes using (id)",
        "summed": "select id, sum(n) as total from dual",
        "nested": "select id from dual where n in (select 1)",
        "timed": "select id, now() as seen from dual",
        "misspelt": "select id, nn from dual",
    }
    source.execute(NOTES + "".join(f"; create table {name} (like notes including all)" for name in bad))
    pipeline.configure(tables=[{"name": "notes"}, *({"name": name, "transform": sql} for name, sql in bad.items())])
    checked = pipeline.call("check", expect=1)
    for name in bad:
        assert f"InvalidTransform: the transform of public.{name}" in checked.stdout + checked.stderr
    pipeline.run_to_stall("InvalidTransform")
    assert [name.table for name in lake.tables()] == ["notes"]


def test_a_transform_must_keep_the_key_unless_the_mode_needs_none(source, lake, pipeline):
    source.execute(NOTES)
    for mode, transform in [("Mirror", "select n from dual"), ("SoftDelete", "select id + 1 as id from dual")]:
        assert "id" in shape(pipeline, mode=mode, transform=transform).run_to_stall("KeyMissing")
    shape(pipeline, mode="Changelog", transform="select n from dual").run_once()
    assert [row["n"] for row in lake.rows("notes")] == [1, 2, 3, 4]


def test_an_output_of_one_unchanged_toast_value_needs_only_a_primary_key(source, lake, pipeline):
    source.execute(NOTES)
    transform = "select id, n, md5(body) as digest, coalesce(body, 'none') as body from dual"
    shape(pipeline, transform=transform).run_once()
    source.script(
        "update notes set n = -n; update notes set id = 10 where id = 1; update notes set body = null where id = 2"
    )
    pipeline.run_once()
    assert_selects(source, lake, transform)


@pytest.mark.parametrize(
    "transform",
    [
        "select id, n from dual where body like 'c%'",
        "select id, body || n as both from dual",
        "select id, body from dual where n > 0",
    ],
    ids=["in-the-where", "with-another-column", "beside-a-where"],
)
def test_a_toast_value_that_the_lake_cannot_supply_needs_full_identity(transform, source, lake, pipeline):
    source.execute(NOTES + "; update notes set n = -n where id > 2")
    said = shape(pipeline, transform=transform).run_to_stall("ReplicaIdentityMissing")
    assert "body" in said and "REPLICA IDENTITY FULL" in said
    pipeline.configure(source={"manageReplicaIdentity": True}).run_once()
    source.execute("update notes set n = -n")
    pipeline.run_once()
    assert_selects(source, lake, transform)


@pytest.mark.parametrize("streamed", [False, True], ids=["copy", "stream"])
def test_a_failing_expression_names_the_key_or_is_null_and_counted(streamed, source, lake, pipeline):
    source.execute("create table notes (id int primary key, n int, pin text); insert into notes values (1, 1, '1')")
    shape(pipeline, transform="select id, n + 1 as next, pin::int as pin from dual")
    if streamed:
        pipeline.run_once()
    source.execute("insert into notes values (7, 7, 'hunter2'), (8, 2147483647, '8')")
    said = pipeline.run_to_stall("UnrepresentableValue")
    assert "id=7" in said and "pin" in said and "hunter2" not in pipeline.workers[-1].log

    worker = pipeline.configure(onUnrepresentable="SetNull").start_synced()
    assert [tuple(row.values()) for row in lake.rows("notes")] == [(1, 2, 1), (7, 8, None), (8, None, 8)]
    assert worker.table("public.notes")["nulled"] == 2


def test_the_key_alone_that_a_delete_carries_fails_no_expression(source, lake, pipeline):
    source.execute("create table notes (id int primary key, n int); insert into notes values (1, 1), (2, 2)")
    transform = "select id, 10 / coalesce(n, 0) as share from dual where 1 / coalesce(n, 0) >= 0"
    shape(pipeline, transform=transform).run_once()
    source.script(
        "delete from notes where id = 1; update notes set id = 3; truncate notes; insert into notes values (4, 5)"
    )
    pipeline.run_once()
    assert_selects(source, lake, transform)


def test_editing_how_a_table_is_shaped_copies_it_again_and_replaces_it(source, lake, pipeline):
    source.execute(NOTES + "; alter table notes replica identity full; alter table notes rename n to k")
    edits = [
        ({}, "select * from notes"),
        ({"transform": "select id, k * 2 as k from dual where k > 2"}, "select id, k * 2 as k from notes where k > 2"),
        ({"transform": "select id, k * 3 as k from dual"}, "select id, k * 3 as k from notes"),
        ({"excludeColumns": ["body"]}, "select id, k from notes"),
        ({"excludeColumns": ["body"], "textColumns": ["k"]}, "select id, k::text from notes"),
        ({"key": ["k"]}, "select * from notes"),
    ]
    for fields, expected in edits:
        worker = shape(pipeline, **fields).start_synced()
        assert worker.copied_rows() > 0, fields
        worker.stop()
        assert_table_equals(lake, "notes", source.rows(expected))
    assert pipeline.start_synced().copied_rows() == 0


def test_a_transform_follows_new_columns_and_stalls_on_losing_one_that_it_reads(source, lake, pipeline):
    source.execute(NOTES)
    transform = "select *, n * 2 as twice from dual"
    shape(pipeline, transform=transform).run_once()
    source.script("alter table notes add extra int; update notes set extra = 5 where id = 1")
    pipeline.run_once()
    assert_selects(source, lake, transform)
    source.script("alter table notes rename n to m; update notes set m = 0")
    assert "no column n" in pipeline.run_to_stall("InvalidTransform")


def test_an_excluded_column_reaches_no_file_and_no_log(source, lake, pipeline):
    secret = "4111-1111-secret"
    source.execute(f"""create table notes (id int primary key, n numeric(5), card text);
        alter table notes replica identity full; insert into notes values (1, 1, '{secret}'), (2, 2, '{secret}')""")
    worker = shape(pipeline, excludeColumns=["card"]).start_synced()
    source.script(
        f"update notes set n = 5; delete from notes where id = 2; insert into notes values (3, 3, '{secret}')"
    )
    worker.wait_synced()
    assert_selects(source, lake, "select id, n from dual")
    source.execute("update notes set n = 'NaN'")
    worker.wait_stall("UnrepresentableValue")

    files = [path for path in pipeline.folder.parent.rglob("*") if path.is_file()]
    parquet = [path for path in files if path.suffix == ".parquet"]
    assert parquet and not any(secret in str(pq.ParquetFile(path).read().to_pylist()) for path in parquet)
    assert not [path for path in files if secret.encode() in path.read_bytes()]


def test_an_excluded_column_cannot_slip_in_under_another_name(source, lake, pipeline):
    source.execute(NOTES)
    assert "bdoy" in shape(pipeline, excludeColumns=["bdoy"]).run_to_stall("ColumnNotFound")
    shape(pipeline, excludeColumns=["id"]).run_to_stall("KeyMissing")
    shape(pipeline, excludeColumns=["body"], transform="select id, body from dual").run_to_stall("InvalidTransform")

    pipeline.configure(tables=[{"pattern": ".*", "excludeColumns": ["body"]}]).run_once()
    source.script("alter table notes rename body to text; update notes set text = 'exposed'")
    for _ in range(2):
        assert "body" in pipeline.run_once(expect=1).stderr
    assert_selects(source, lake, "select id, n from dual")


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("alter table notes rename body to text; alter table notes rename to moved", "SchemaChanged"),
        ('create table moved (id int primary key, "Body" text)', "ColumnNotFound"),
    ],
)
def test_an_excluded_column_cannot_slip_in_with_a_new_table_name(change, reason, running, source, lake, pipeline):
    source.execute(NOTES)
    worker = pipeline.configure(tables=[{"pattern": ".*", "excludeColumns": ["body"]}]).start_synced()
    if not running:
        worker.stop()
    source.execute(change)
    assert "body" in (worker.wait_stall(reason) if running else pipeline.run_to_stall(reason))
    assert len(lake.tables()) == 1


def test_an_exclusion_that_no_table_of_a_pattern_has_is_noticed(source, lake, pipeline):
    source.execute(f"{NOTES}; create table plain (id int primary key, bodo text)")
    pipeline.configure(tables=[{"pattern": ".*", "excludeColumns": ["bdoy"]}])
    assert "did you mean body?" in only_error(pipeline, "ColumnNotFound").fix
    pipeline.run_to_stall("ColumnNotFound")

    pipeline.configure(tables=[{"pattern": ".*", "excludeColumns": ["body", "password"]}])
    [warning] = [found.message for found in check(pipeline, "warning") if found.reason == "ColumnNotFound"]
    assert warning.endswith("column password")
    worker = pipeline.start_synced()
    assert warning in [found["message"] for found in worker.status()["warnings"]]
    assert_selects(source, lake, "select id, n from dual")
    source.execute("create table logins (id int primary key, passwords text)")
    assert "passwords" in worker.wait_stall("ColumnNotFound")


@pytest.mark.parametrize(
    ("entry", "reason"), [({"name": "notes"}, "ColumnNotFound"), ({"pattern": ".*"}, "SchemaChanged")]
)
def test_an_excluded_column_cannot_slip_in_with_a_table_made_anew(entry, reason, source, lake, pipeline):
    source.execute(NOTES)
    pipeline.configure(tables=[entry | {"excludeColumns": ["body"]}]).run_once()
    source.execute(f"drop table notes; {NOTES.replace('body', 'content')}")
    assert "body" in pipeline.run_to_stall(reason)
    assert_selects(source, lake, "select id, n from dual")
    pipeline.configure(tables=[entry | {"excludeColumns": ["content"]}]).run_once()
    assert_selects(source, lake, "select id, n from dual")
