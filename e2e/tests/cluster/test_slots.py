"""The slot never harms the source unannounced, and its loss is never quiet."""

import json
from pathlib import Path

from harness import IcebergLake, assert_mirrors, cluster
from harness.deployed import Deployed


def test_a_suspended_slot_is_watched_warned_of_given_up_and_recovered(own_postgres, source, table, lake, pipeline):
    def write_wal(megabytes):
        source.execute("select pg_logical_emit_message(true, 'filler', repeat('x', %s))", megabytes << 20)

    pipeline.configure(source={"slot": {"warnRetainedWal": "4Mi", "maxRetainedWal": "20Mi"}}).apply()
    pipeline.wait_condition("Ready")
    pipeline.patch(suspend=True)
    pipeline.wait_condition("Suspended")
    assert pipeline.pods() == [] and not pipeline.condition("Reconciling")

    write_wal(5)
    pipeline.wait_condition("SlotHealthy", "False", "RetainedWalHigh")
    slot = pipeline.status()["slot"]
    assert not slot["active"] and slot["lagBytes"] > 5 << 20 and slot["name"] == source.slots()[0]
    labels = f'{{namespace="{pipeline.namespace}",pipeline="p"}}'
    assert cluster.metrics()[f"tailrace_slot_retained_bytes{labels}"] > 5 << 20

    write_wal(20)
    pipeline.wait_condition("SlotHealthy", "False", "SlotLost")
    assert {"RetainedWalHigh", "SlotGivenUp"} <= set(pipeline.events())

    source.execute("delete from t where id = 1")
    pipeline.patch(suspend=False)
    pipeline.wait(lambda: (pipeline.report().get("fault") or {}).get("reason") == "SlotLost", "the worker's verdict")
    assert "onLost" in pipeline.wait_condition("Stalled", reason="SlotLost")
    assert source.slots() == []

    pipeline.patch(source={"slot": {"onLost": "Resync"}})
    pipeline.wait_condition("Ready")
    pipeline.wait_synced()
    assert_mirrors(source, lake)


def test_two_pipelines_never_share_a_slot(source, table, lake, pipeline, s3, tmp_path):
    source.execute("create publication theirs for table t")
    shared = {"slot": {"name": source.name}, "publication": {"name": "theirs", "manage": False}}
    pipeline.configure(source=shared).apply().wait_condition("Ready")
    pipeline.patch(suspend=True)
    pipeline.wait_condition("Suspended")

    second = Deployed(source, IcebergLake(f"{source.name}-second", s3), tmp_path, name="second")
    second.configure(source=shared).apply().wait_condition("Stalled", reason="SlotInUse")
    assert not second.deployment()
    pipeline.kubectl("delete", "cdc/p")
    second.wait_condition("Ready")


def test_a_pipeline_keeps_its_slot_in_a_new_destination_and_harms_no_table_while_suspended(source, table, pipeline, s3):
    pipeline.apply().wait_condition("Ready")
    pod, moved = pipeline.pod_name(), IcebergLake(f"{source.name}-moved", s3)
    pipeline.patch(destination={"iceberg": {"warehouse": moved.destination()["iceberg"]["warehouse"]}})
    pipeline.wait_replaced(pod)
    pipeline.wait_synced()
    assert_mirrors(source, moved)

    pipeline.patch(suspend=True)
    pipeline.wait_condition("Suspended")
    source.execute("alter table t drop constraint t_pkey")
    pipeline.wait(lambda: "TableWithdrawn" in pipeline.events(), "the table to be withdrawn")
    assert source.execute("update t set v = 'while suspended'").rowcount


def test_a_cluster_restored_from_git_carries_on_from_the_lake(source, table, lake, pipeline):
    pipeline.apply().wait_condition("Ready")
    history = lake.history("public.t")
    pipeline.patch(source={"slot": {"reclaimPolicy": "Retain"}})
    pipeline.kubectl("delete", "cdc/p")
    assert "SlotRetained" in pipeline.events()

    source.execute("update t set v = 'while away'")
    pipeline.apply().wait_condition("Ready")
    pipeline.wait_synced()
    assert_mirrors(source, lake)
    assert lake.history("public.t")[: len(history)] == history
    assert [table["copiedRows"] for table in pipeline.report()["tables"]] == [0]


def test_a_deletion_that_cannot_reach_the_source_names_the_slot_and_the_way_out(source, table, lake, pipeline):
    role = source.create_role("superuser")
    pipeline.configure(source={"uri": source.uri(role)}).apply().wait_condition("Ready")
    [slot] = source.slots()
    source.execute(f"alter role {role} nologin")
    pipeline.kubectl("delete", "cdc/p", "--wait=false")
    message = pipeline.wait_condition("Stalled")
    assert pipeline.status()["phase"] == "Terminating" and pipeline.pods() == []

    patch = message.split("--type merge -p '")[1].split("'")[0]
    pipeline.patch(**json.loads(patch)["spec"])
    pipeline.wait_gone()
    assert source.slots() == [slot]
    source.script(message.split("until you run: ")[1])
    assert source.slots() == [] and source.query("select from pg_publication") == []
    assert_mirrors(source, lake)


def test_a_deletion_after_the_source_was_edited_does_not_forget_the_slot(source, table, pipeline):
    pipeline.apply().wait_condition("Ready")
    pipeline.patch(source={"uri": source.uri().replace(source.name, "postgres")})
    pipeline.wait_condition("Stalled")
    pipeline.kubectl("delete", "cdc/p", "--wait=false")
    assert f"/{source.name} until you run" in pipeline.wait_condition("Stalled", reason="SourceChanged")
    pipeline.patch(source={"uri": source.uri()})
    pipeline.wait_gone()
    assert source.slots() == []


def test_deleting_a_namespace_drops_the_slots_it_can_and_announces_the_rest(source, table, pipeline, s3, tmp_path):
    role = source.create_role("superuser")
    cut_off = Deployed(source, IcebergLake(f"{source.name}-second", s3), tmp_path, name="cut-off")
    pipeline.apply()
    cut_off.configure(source={"uri": source.uri(role)}).apply()
    for each in pipeline, cut_off:
        each.wait_condition("Ready")
    left = cut_off.status()["slot"]["name"]
    source.execute(f"alter role {role} nologin")

    pipeline.kubectl("delete", "namespace", pipeline.namespace, "--timeout=3m")
    assert source.slots() == [left]
    [note] = [event["note"] for event in cluster.events(cluster.SYSTEM) if left in event["note"]]
    assert f"pg_drop_replication_slot('{left}')" in note
    assert cluster.metrics()["tailrace_operator_abandoned_slots_total"] >= 1


def test_verify_full_and_a_client_certificate_serve_operator_and_worker(own_postgres, source, table, lake, pipeline):
    home, ca = own_postgres.home, Path(own_postgres.env["PG_CA_CERT"])
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=postgres"
    signed = f"-addext basicConstraints=CA:FALSE -CA {ca} -CAkey {home}/ca.key -keyout {home}/tls.key"
    certificate = cluster.run(*request.split(), *signed.split())
    rules = f"host all all {own_postgres.host}/32 scram-sha-256\nhostssl all all 0.0.0.0/0 cert\n"
    (home / "data/pg_hba.conf").write_text(rules)
    own_postgres.configure(ssl_ca_file=str(ca))

    key = (home / "tls.key").read_text()
    pipeline.secrets["source"] = {"ca.crt": ca.read_text(), "tls.crt": certificate, "tls.key": key}
    login = {
        "uri": f"{source.uri()}?sslmode=verify-full",
        "passwordSecretRef": None,
        "caSecretRef": {"name": "source", "key": "ca.crt"},
        "clientCertSecretRef": {"name": "source"},
    }
    pipeline.configure(source=login).apply().wait_condition("Ready")
    assert_mirrors(source, lake)
