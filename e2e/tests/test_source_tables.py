"""Kinds of table, identity and publication that the cases do not cover."""

from harness import Name, assert_mirrors, assert_table_equals

BIG = "(select string_agg(md5({} || g::text), '') from generate_series(1, 80) g)"


def test_an_unchanged_toast_value_follows_its_row_through_key_changes(source, lake, pipeline):
    source.execute(f"""create table t (id int primary key, n int, body text, tags text[]);
        create table long_key (k text primary key, n int, body text);
        create table keyless (n int, body text); alter table keyless replica identity full;
        alter table t alter body set storage external, alter tags set storage external;
        alter table long_key alter k set storage external;
        insert into t select i, 0, {BIG.format("i")}, array[{BIG.format("-i")}, null] from generate_series(1, 4) i;
        insert into long_key select body, n, body from t;
        insert into keyless select n, body from t, generate_series(1, 2)""")
    worker = pipeline.start_synced()
    for change in (
        "update t set id = id + 10; update t set id = id - 9 where id < 13; update t set n = 1",
        "update long_key set n = 1; update long_key set k = left(k, 9) where k < '8'; update keyless set n = 1",
        "update t set id = 0 where id = 2; update t set id = 2 where id = 3; update t set id = 3 where id = 0",
    ):
        source.execute(change)
        worker.wait_synced()
        assert_mirrors(source, lake)
    assert worker.copied_rows() == 16


def test_keyless_rows_are_matched_whatever_their_values(source, lake, pipeline):
    source.execute("""create table t (n int, f float8, j json, a int[], s text); alter table t replica identity full;
        insert into t select 1, f::float8, '{}', a::int[], s
            from unnest(array['NaN', '0', '-0', null]) f, unnest(array['{}', '{NULL}', null]) a,
            unnest(array['', null]) s""")
    worker = pipeline.start_synced()
    source.execute("insert into t select * from t; delete from t where (ctid::text::point)[1]::int % 3 = 0")
    source.execute("update t set n = 2 where f::text = '-0' or a = '{}' or s is null")
    worker.wait_synced()
    assert_mirrors(source, lake)
    assert worker.copied_rows() == 24


def test_partitions_with_their_own_column_order_and_depth_are_one_table(source, lake, pipeline):
    source.execute("""create table t (id int, part int, v text, primary key (id, part)) partition by list (part);
        create table reordered (v text, gone int, part int not null, id int not null);
        alter table reordered drop gone;
        alter table t attach partition reordered for values in (1);
        create table deep partition of t for values in (2) partition by hash (id);
        create table deep0 partition of deep for values with (modulus 2, remainder 0);
        create table deep1 partition of deep for values with (modulus 2, remainder 1);
        insert into t select g, 1 + g % 2, 'v' || g from generate_series(1, 20) g""")
    worker = pipeline.start_synced()
    for change in (
        "update t set part = 3 - part where id < 8; delete from reordered where id > 15",
        "truncate deep0",
        "truncate t; insert into t values (1, 1, 'again'), (2, 2, 'again')",
        "drop table reordered",
        "create table brief partition of t for values in (3); insert into t values (3, 3, 'gone'); drop table brief",
    ):
        source.execute(change)
        worker.wait_synced()
        assert_mirrors(source, lake)


def test_a_generated_column_is_right_in_every_row_or_left_out_and_reported(source, lake, pipeline):
    source.execute("""create table t (id int primary key, n int, twice int generated always as (n * 2) stored);
        insert into t values (1, 1), (2, 2)""")
    worker = pipeline.start_synced()
    source.execute("insert into t values (3, 3); update t set n = 10 where id = 1")
    worker.wait_synced()
    if source.server.major >= 18:
        assert_mirrors(source, lake)
    else:
        assert_table_equals(lake, "t", source.rows("select id, n from t"))
        assert "twice" in str(worker.status())


def test_a_publications_row_filter_and_column_list_hold_in_copy_and_stream(source, lake, pipeline):
    source.execute(f"""create table t (id int primary key, secret text, body text);
        alter table t alter body set storage external;
        insert into t select i, 'hidden', {BIG.format("i")} from generate_series(1, 10) i""")
    # Before 15 a publication has neither, and the whole table is expected.
    columns, where = ("id, body", "where (id > 5)") if source.server.major >= 15 else ("*", "")
    source.execute(f"create publication theirs for table t {where and f'({columns})'} {where}")
    worker = pipeline.configure(source={"publication": {"name": "theirs", "manage": False}}).start_synced()
    for change in (
        "insert into t values (0, 'x', 'out'), (11, 'x', 'in'); update t set id = -6 where id = 6",
        "update t set id = 12 where id = 2",
    ):
        source.execute(change)
        worker.wait_synced()
        assert_table_equals(lake, "t", source.rows(f"select {columns} from t {where}"))

    if where:
        source.execute("alter publication theirs set table t (id, secret) where (id < 5)")
        worker.wait_synced()
        assert_table_equals(lake, "t", source.rows("select id, secret from t where id < 5"))


def test_a_table_that_left_the_publication_for_a_while_is_copied_again(source, lake, pipeline, bank):
    source.execute("create publication theirs for table accounts, ledger")
    pipeline.configure(
        source={"publication": {"name": "theirs", "manage": False}}, tables=[{"name": "accounts"}, {"name": "ledger"}]
    )
    worker = pipeline.start_synced("--wait-on-stall")
    source.execute("alter publication theirs drop table ledger")
    bank.transfer(5)
    assert "ledger" in worker.wait_fault("PublicationMismatch")["message"]
    source.execute("alter publication theirs add table ledger")
    worker.wait_synced()
    bank.assert_exact(lake)

    worker.stop()
    for change in ("drop table ledger", "set (publish = 'insert')", "add table ledger"):
        source.execute(f"alter publication theirs {change}")
        bank.transfer(3)
    source.execute("alter publication theirs set (publish = 'insert, update, delete, truncate')")
    pipeline.run_once()
    bank.assert_exact(lake)


def test_a_managed_publication_is_mended_and_what_it_missed_is_copied(source, lake, pipeline, bank):
    worker = pipeline.start_synced()
    publication = source.value("select pubname from pg_publication")
    source.execute(f"alter publication {publication} drop table accounts; update accounts set contract = 'missed'")
    worker.wait_synced()
    assert_mirrors(source, lake)


def test_a_new_table_without_identity_is_skipped_and_stays_writable_until_it_has_one(source, lake, pipeline, bank):
    worker = pipeline.start_synced()
    source.execute("create table bare (n int); insert into bare values (1)")
    worker.wait_synced()
    source.execute("update bare set n = 2")
    assert worker.table("public.bare")["state"] == "Skipped"
    assert Name.of("bare") not in lake.tables()
    source.execute("alter table bare add primary key (n)")
    worker.wait_synced()
    assert_mirrors(source, lake)


def test_prepared_and_interleaved_transactions_land_in_commit_order(own_postgres, source, lake, pipeline):
    source.execute("create table t (id int primary key, v text)")
    worker = pipeline.start_synced()
    for number in (1, 2):
        source.execute(f"begin; insert into t values ({number}, 'prepared'); prepare transaction 'p{number}'")
    source.execute("insert into t values (3, 'later'); select pg_logical_emit_message(true, 'other', 'tool')")
    worker.wait_synced()
    assert lake.rows("t") == [{"id": 3, "v": "later"}]
    worker.kill()
    source.script("commit prepared 'p1'; rollback prepared 'p2'; update t set v = 'last' where id = 1")
    pipeline.run_once()
    assert lake.rows("t") == [{"id": 1, "v": "last"}, {"id": 3, "v": "later"}]


def test_names_that_look_like_paths_or_sql_stay_names(source, lake, pipeline, tmp_path):
    names = [
        Name("..", ".."),
        Name("a/b", "../c"),
        Name("a", "b/../c"),
        Name("100%", "it's \"#?*\\"),
        Name("水", "x" * 63),
    ]
    for name in names:
        source.execute(f"""create schema {str(name).split('"."')[0]}";
            create table {name} ("i'd;--" int primary key, "$1 %s" text); insert into {name} values (1), (2)""")
    worker = pipeline.start_synced()
    for name in names:
        source.execute(f'delete from {name} where "i\'d;--" = 1; insert into {name} values (3, $${name}$$)')
    worker.wait_synced()
    assert_mirrors(source, lake)
    assert not [
        path for path in tmp_path.rglob("*.parquet") if lake.root not in str(path) and "state" not in path.parts
    ]


def test_columns_that_differ_only_by_case_are_refused_until_one_is_renamed(source, lake, pipeline):
    source.execute('create table t (id int primary key, "Total" int, total int); insert into t values (1, 2, 3)')
    assert '"Total" and total' in pipeline.run_to_stall("TableUnsupported")
    pipeline.configure(tables=[{"name": "t", "transform": 'select id, "Total" as other, total from dual'}]).run_once()
    assert lake.rows("t") == [{"id": 1, "other": 2, "total": 3}]


def test_tables_that_differ_only_by_case_are_never_merged(source, lake, pipeline):
    source.execute("""create table "Sales" (id int primary key); create table sales (id int primary key);
        insert into "Sales" values (1); insert into sales values (2)""")
    pipeline.run_once()
    assert_mirrors(source, lake)
