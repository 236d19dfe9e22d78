"""Copying a table again, and changing which tables the spec selects."""

from harness import assert_mirrors, assert_table_equals


def test_resync_copies_one_table_and_swaps_it_in_whole_while_the_others_flow(source, lake, pipeline, store):
    source.execute("""create table t (id int primary key, n int); create table other (id int primary key);
        insert into t select g, 0 from generate_series(1, 50) g; insert into other values (1)""")
    worker = pipeline.start_synced()
    before = len(lake.history("t"))
    with store.holding(lambda request: request.writes and "/t/" in request.path and ".parquet" in request.path) as held:
        pipeline.call("resync", "public.t")
        worker.wait(lambda: held, "the copy's upload")
        source.execute("insert into other values (2); update t set n = 1 where id <= 10")
        worker.wait(lambda: all(len(rows) == 2 for rows in lake.read("other").values()), "the other table to flow")
        assert worker.table("public.t")["state"] == "Copying"
        assert len(lake.rows("t")) == 50
    worker.wait_synced()
    assert worker.copied_rows() == 101
    assert_mirrors(source, lake)
    assert {lake.read_at("t", snapshot).num_rows for snapshot in lake.history("t")[before:]} == {50}


def test_a_resync_asked_of_a_stopped_worker_happens_once(source, lake, pipeline, bank):
    pipeline.run_once()
    pipeline.call("resync", "accounts")
    with bank.busy():
        pipeline.start(failpoints="copy-chunk-written=panic").wait_crash()
        for expected in (100, 0):
            worker = pipeline.start_synced()
            assert worker.copied_rows() == expected
            worker.stop()
    pipeline.run_once()
    bank.assert_exact(lake)


def test_resync_refuses_a_table_that_the_pipeline_does_not_have(pipeline, bank):
    pipeline.run_once()
    refusal = pipeline.call("resync", "public.acounts", expect=None)
    assert refusal.returncode in (1, 2) and "public.acounts" in refusal.stderr


def test_the_resync_annotation_is_handled_once_for_each_token(source, lake, pipeline, bank):
    pipeline.run_once()
    for request, copied in (("one:public.accounts", 100), ("one:public.accounts", 0), ("two", 200)):
        pipeline.metadata["annotations"] = {"tailrace.dev/resync": request}
        worker = pipeline.start_synced()
        assert (worker.status()["handledResync"], worker.copied_rows()) == (request.split(":")[0], copied)
        worker.stop()
    assert_mirrors(source, lake)


def test_a_table_can_leave_the_spec_and_come_back(source, lake, pipeline, bank):
    accounts, ledger = {"name": "accounts"}, {"name": "ledger"}
    pipeline.configure(tables=[ledger]).run_once()
    bank.transfer(5)
    pipeline.configure(tables=[ledger, accounts]).run_once()
    assert_mirrors(source, lake)

    as_left = source.table_rows("accounts")
    bank.transfer(5)
    pipeline.configure(tables=[ledger]).run_once()
    assert source.query("select tablename from pg_publication_tables") == [("ledger",)]
    assert_table_equals(lake, "accounts", as_left)

    bank.transfer(5)
    worker = pipeline.configure(tables=[ledger, accounts]).start_synced()
    assert worker.copied_rows() == 100
    bank.assert_exact(lake)


def test_a_table_that_left_the_spec_but_not_the_publication_is_copied_when_it_returns(source, lake, pipeline, bank):
    source.execute("create publication theirs for all tables")
    pipeline.configure(source={"publication": {"name": "theirs", "manage": False}})
    for pattern in (".*", ".*ledger", ".*"):
        bank.transfer(5)
        pipeline.configure(tables=[{"pattern": pattern}]).run_once()
    bank.assert_exact(lake)


def test_a_table_deleted_from_the_lake_is_copied_again(source, lake, pipeline, bank):
    pipeline.run_once()
    lake.files.delete_dir(lake.folder("accounts"))
    bank.transfer(5)
    pipeline.run_once()
    assert_mirrors(source, lake)
