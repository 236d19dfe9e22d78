"""A table or a worker that has stopped is not shown as well."""

import hashlib
import json

import pytest

from harness import Reply, assert_mirrors
from harness.findings import check, only_error

UNFIT = """create table t (id int primary key, v numeric(5, 2)); create table other (id int primary key);
    insert into t values (1, 1)"""


def degraded(worker):
    return {table["name"] for table in worker.status()["tables"] if table.get("degraded")}


def test_a_table_that_stops_is_degraded_until_it_is_mended(source, lake, pipeline):
    for name in ("named", "keyed", "passing", "other"):
        source.execute(f"create table {name} (id int primary key)")
    source.execute("create table never (id int)")
    worker = pipeline.configure(tables=[{"name": "named"}, {"pattern": r"public\..*"}]).start_synced()
    source.execute("drop table passing")
    worker.wait_synced()
    assert (worker.status()["phase"], worker.table("public.passing")["state"]) == ("Streaming", "Dropped")

    source.execute("""alter table keyed drop constraint keyed_pkey; create schema aside;
        alter table named set schema aside; insert into keyed values (1); insert into aside.named values (1)""")
    worker.wait_synced()
    for _ in ("as it happens", "after a restart"):
        assert degraded(worker) == {"public.keyed", "public.named"}
        assert (worker.status()["phase"], worker.metric("degraded_tables")) == ("Degraded", 2)
        assert worker.table("public.other")["state"] == "Streaming" and worker.get("/readyz")[0] == 200
        worker.stop()
        worker = pipeline.start_synced()

    source.script(worker.table("public.keyed")["message"].partition("; fix: ")[2])
    source.execute("alter table aside.named set schema public")
    worker.wait_synced()
    assert (worker.status()["phase"], degraded(worker)) == ("Streaming", set())
    assert lake.rows("keyed") == lake.rows("named") == [{"id": 1}]


def test_a_table_that_leaves_the_spec_is_no_longer_degraded(source, pipeline):
    source.execute("create table a (id int primary key); create table b (id int primary key)")
    pipeline.configure(tables=[{"name": "a"}, {"name": "b"}]).run_once()
    source.execute("drop table b")
    worker = pipeline.start_synced()
    assert degraded(worker) == {"public.b"}
    worker.stop()
    assert pipeline.configure(tables=[{"name": "a"}]).start_synced().status()["phase"] == "Streaming"


def test_a_store_that_takes_writes_and_never_answers_is_reported_before_any_request_fails(lake, pipeline, bank, store):
    worker = pipeline.start_synced()
    with store.holding(lambda request: request.writes):
        bank.transfer(1)
        assert "has served no request" in worker.wait_fault("DestinationUnreachable")["message"]
        status = worker.status()
        assert (status["phase"], {table["state"] for table in status["tables"]}) == ("Retrying", {"Stopped"})
        assert worker.get("/readyz")[0] == 503 and worker.metric("faults_total") == 0
    worker.wait_synced()
    assert (worker.status()["phase"], worker.status()["fault"]) == ("Streaming", None)
    bank.assert_exact(lake)


def test_a_stalled_worker_says_so_in_its_status_and_to_check(source, lake, pipeline):
    source.execute(UNFIT)
    worker = pipeline.start_synced("--wait-on-stall")
    source.execute("insert into t values (987654321, 'NaN')")
    assert "987654321" in worker.wait_fault("UnrepresentableValue")["message"]
    assert (worker.status()["phase"], worker.table("public.t")["state"]) == ("Degraded", "Failed")
    worker.wait(lambda: check(pipeline), "check to know of the stall")
    assert "on public.t," in only_error(pipeline, "UnrepresentableValue").message

    source.execute("update t set v = 2")
    pipeline.call("resync", "t")
    worker.wait_synced()
    assert "Ready to run" in pipeline.call("check").stdout
    assert_mirrors(source, lake)


@pytest.mark.parametrize("lake", ["iceberg-file", "ducklake-sqlite"], indirect=True)
def test_check_knows_of_a_stall_after_the_worker_has_exited(source, lake, pipeline, tmp_path):
    source.execute(UNFIT + ", (987654321, 'NaN')")
    pipeline.run_to_stall("UnrepresentableValue")
    assert "Not ready" in pipeline.call("check", expect=1).stdout
    stored = [path for path in tmp_path.rglob("*") if path.is_file() and pipeline.folder not in path.parents]
    assert any(b"UnrepresentableValue" in path.read_bytes() for path in stored)
    assert not any(b"987654321" in path.read_bytes() for path in stored)

    def warnings():
        return [finding.reason for finding in check(pipeline, "warning")]

    pipeline.configure(onUnrepresentable="SetNull")
    assert check(pipeline) == [] and "UnrepresentableValue" in warnings()
    pipeline.run_once()
    assert "UnrepresentableValue" not in warnings()


def test_check_knows_of_a_stall_that_it_cannot_see_and_of_no_other(source, pipeline, store):
    source.execute(UNFIT)
    pipeline.configure(onSchemaChange="Stall").run_once()
    source.execute("alter table t rename v to w")
    pipeline.run_to_stall("SchemaChanged")
    source.execute("alter table t rename w to v")
    assert check(pipeline) == []

    source.execute("insert into t values (2, 2)")
    with store.intercepting(
        lambda request: request.writes and "/t/" in request.path, lambda _: Reply.s3_error(403, "AccessDenied")
    ):
        pipeline.run_to_stall("DestinationUnwritable")
        assert "the worker stalled" in only_error(pipeline, "DestinationUnwritable").message
    pipeline.run_once()
    assert check(pipeline) == []


def test_with_a_token_only_its_bearer_reads_messages(source, pipeline):
    source.execute(UNFIT + ", (987654321, 'NaN')")
    digest = hashlib.sha256(b"the token").hexdigest()
    worker = pipeline.start("--wait-on-stall", "--status-token-sha256", digest)
    worker.wait_fault("UnrepresentableValue")
    for headers in ({}, {"Authorization": "Bearer another"}, {"Authorization": f"Bearer {digest}"}):
        said = worker.get("/status", headers)[1]
        assert json.loads(said)["fault"]["reason"] == "UnrepresentableValue" and "987654321" not in said
    assert "987654321" in worker.get("/status", {"Authorization": "Bearer the token"})[1]
    assert "987654321" not in worker.get("/metrics")[1]


def test_resync_annotations_stand_side_by_side_and_a_typo_is_refused(pipeline, bank):
    pipeline.run_once()
    pipeline.metadata["annotations"] = {"tailrace.dev/resync": "3:acounts"}
    worker = pipeline.start_synced()
    assert worker.status()["handledResync"] is None
    worker.stop()

    pipeline.metadata["annotations"] |= {"resync.tailrace.dev/1": "accounts", "resync.tailrace.dev/2": "ledger"}
    for copied in (200, 0):
        worker = pipeline.start_synced()
        states = [(resync["token"], resync["state"]) for resync in worker.status()["resyncs"]]
        assert (states, worker.copied_rows()) == ([("1", "Handled"), ("2", "Handled"), ("3", "Refused")], copied)
        worker.stop()


def test_a_wrong_key_in_a_folder_of_secrets_is_not_taken_for_a_missing_secret(pipeline, tmp_path):
    (tmp_path / "secrets/source").mkdir(parents=True)
    (tmp_path / "secrets/source/pasword").write_text(pipeline.secrets.pop("source")["password"])
    said = pipeline.call("check", "--secrets-dir", str(tmp_path / "secrets"), expect=1).stdout
    assert "Secret source has no key password; did you mean pasword?" in said
