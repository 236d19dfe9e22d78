"""Under pgbench, one table or the catalog is out for OUTAGE_SECONDS, and the worker is killed meanwhile."""

import itertools
import os
import threading
import time
import uuid

import pytest

from harness import HttpProxy, Reply, assert_mirrors
from harness.catalogs import CatalogLake, RestServer
from harness.spool import slot_has_passed, spool_objects, wait_failed, wait_slot_moved
from harness.waiting import in_background

SECONDS = float(os.environ.get("OUTAGE_SECONDS", 4))
INTERVAL = os.environ.get("OUTAGE_INTERVAL", "1s")
OTHERS = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers"]
HISTORY = {"name": "pgbench_history", "mode": "Changelog"}


@pytest.fixture
def lake():
    with RestServer(reuse=True) as server:
        made = CatalogLake(uuid.uuid4().hex, server)
        uri, warehouse, credential = (server.env[f"ICEBERG_REST_{name}"] for name in ("URI", "WAREHOUSE", "CREDENTIAL"))
        made.catalog = {"rest": {"uri": uri, "warehouse": warehouse}}
        made.credential = credential
        made.open_catalog(
            uri=uri, warehouse=warehouse, credential=credential, **{"oauth2-server-uri": f"{uri}/v1/oauth/tokens"}
        )
        yield made


@pytest.fixture
def catalog(own_postgres, source, lake, pipeline):
    """A proxy before the REST catalog. The tables are in a schema of their own, since tests share that catalog."""
    source.execute(f"create schema {source.name}; alter database {source.name} set search_path = {source.name}")
    source.disconnect()
    source.run("pgbench", "-i", "-I", "dtp", "-q")
    source.execute("""insert into pgbench_branches values (1, 0);
        insert into pgbench_tellers select g, 1, 0 from generate_series(1, 10) g;
        insert into pgbench_accounts select g, 1, 0 from generate_series(1, 20000) g;
        alter table pgbench_history add id bigserial primary key, add fee numeric(10, 2) default 1""")
    with HttpProxy(lake.catalog["rest"]["uri"]) as proxy:
        pipeline.secrets["catalog"] = {"value": lake.credential}
        rest = {"uri": proxy.url, "oauth2": {"credentialSecretRef": {"name": "catalog", "key": "value"}}}
        pipeline.configure(destination={"iceberg": {"catalog": {"rest": rest}}}, commitInterval=INTERVAL)
        follow(pipeline, HISTORY)
        yield proxy


def follow(pipeline, history):
    entries = [*({"name": name} for name in OTHERS), history]
    return pipeline.configure(tables=[entry | {"name": f"{pipeline.source.name}.{entry['name']}"} for entry in entries])


def pgbench(source):
    def run(done: threading.Event):
        while not done.is_set():
            source.run("pgbench", "-n", "-c", "2", "-R", "100", "-T", "2")

    return in_background(run)


def sit_out(source, worker, seconds):
    """The retained WAL, once a second. Afterwards the slot has let go of all that came before."""
    retained, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        retained.append(int(source.slot("pg_current_wal_lsn() - confirmed_flush_lsn")))
        time.sleep(1)
    wait_slot_moved(worker)
    return retained


def assert_every_change_once(source, lake, worker):
    worker.wait_synced()
    assert_mirrors(source, lake, [f"{source.name}.{name}" for name in OTHERS])
    inserted = sorted(row["id"] for row in lake.rows(f"{source.name}.pgbench_history") if row["_op"] == "c")
    assert inserted == [number for (number,) in source.query("select id from pgbench_history order by 1")]
    worker.wait(lambda: not spool_objects(lake), "an empty spool")
    print(f"{len(inserted)} changes, each once")


def say(what, retained, worker):
    fifths = [max(retained[len(retained) * n // 5 :][: len(retained) // 5 + 1]) / 2**20 for n in range(5)]
    print(f"\n{what}: most retained WAL in each fifth, MiB: {' '.join(f'{most:.1f}' for most in fifths)}")
    print(f"spool: {worker.metric('spool_bytes') / 2**20:.1f} MiB")


def test_a_nan_in_a_history(source, lake, pipeline, catalog):
    worker, name = pipeline.start_synced(), f"{source.name}.pgbench_history"
    with pgbench(source):
        source.execute("insert into pgbench_history (fee) values ('NaN')")
        wait_failed(worker, name, "UnrepresentableValue")
        began = time.time() * 1000
        say("NaN", sit_out(source, worker, SECONDS), worker)
        snapshots = lake.metadata(f"{source.name}.pgbench_accounts")["snapshots"]
        commits = {snapshot["timestamp-ms"] for snapshot in snapshots if snapshot["summary"]["operation"] != "replace"}
        gaps = sorted(
            later - earlier for earlier, later in itertools.pairwise(sorted(at for at in commits if at > began))
        )
        assert gaps, "the other tables did not commit"
        print(f"between the commits of another table: median {gaps[len(gaps) // 2]} ms, longest {gaps[-1]} ms")
        worker.kill()
        pipeline.lose_disk()
        worker = follow(pipeline, HISTORY | {"textColumns": ["fee"]}).start()
        worker.wait_synced()
    assert_every_change_once(source, lake, worker)
    assert "NaN" in {row["fee"] for row in lake.rows(name)}


def test_a_rest_catalog_that_is_down(source, lake, pipeline, catalog):
    worker = pipeline.start_synced()
    with pgbench(source):
        with catalog.intercepting(lambda _: True, lambda _: Reply(503, b"down")):
            retained = sit_out(source, worker, SECONDS / 2)
            worker.wait_fault("DestinationUnreachable")
            worker.kill()
            pipeline.lose_disk()
            worker, restarted = pipeline.start(), source.mark()
            worker.wait(lambda: slot_has_passed(source, restarted), "the new worker spooling")
            say("catalog down", retained + sit_out(source, worker, SECONDS / 2), worker)
        worker.wait_synced()
    assert_every_change_once(source, lake, worker)
    assert worker.copied_rows() == 0
