"""A table fails alone, and is shown as failed wherever a person looks."""

from harness import assert_mirrors, cluster

REASON = "UnrepresentableValue"


def test_a_nan_fails_one_table_while_the_other_flows_until_its_column_is_text(source, table, lake, pipeline):
    def listed(name):
        return next((each for each in pipeline.status().get("tables", []) if each["name"] == name), {})

    def metric(name):
        return cluster.metrics()[f'tailrace_pipeline_{name}{{namespace="{pipeline.namespace}",pipeline="p"}}']

    def told(reason):
        return [(each["type"], each["note"]) for each in cluster.events(pipeline.namespace) if each["reason"] == reason]

    source.execute("create table prices (id int primary key, price numeric(10, 2)); insert into prices values (1, 1.5)")
    pipeline.configure(tables=[{"name": "t"}, {"name": "prices"}]).apply().wait_condition("Ready")

    source.execute("insert into prices values (2, 'NaN')")
    for name, status in ("Stalled", "True"), ("Degraded", "True"), ("Ready", "False"):
        assert "public.prices" in pipeline.wait_condition(name, status, REASON)
    failed = listed("public.prices")
    assert (failed["state"], failed["degraded"], failed["fault"]["reason"]) == ("Failed", True, REASON)
    assert "public.prices" in failed["fault"]["message"] and "textColumns" in failed["fault"]["fix"]
    assert (pipeline.status()["phase"], listed("public.t")["state"]) == ("Degraded", "Streaming")
    assert [metric(name) for name in ("failed_tables", "ready", "stalled")] == [1, 0, 0]
    series = f'tailrace_worker_table_failed{{table="public.prices",reason="{REASON}"}} 1'
    assert series in cluster.ask_pod(pipeline.pod(), "/metrics").splitlines()
    assert "textColumns" not in str(pipeline.report()), "only the operator reads messages"
    assert "1/2, 1 failed" in cluster.run("kubectl-tailrace", "status", "-n", pipeline.namespace)

    source.execute("insert into t values (3, 'c'); insert into prices values (3, 3)")
    pipeline.wait(lambda: len(lake.read("public.t")["DuckDB"]) == 3, "the other table to flow")
    assert_mirrors(source, lake, ["public.t"])
    assert [row["id"] for row in lake.rows("public.prices")] == [1]
    [(kind, note)] = pipeline.wait(lambda: told(REASON), "the table's Event")
    assert kind == "Warning" and note.startswith("public.prices has failed")

    pipeline.patch(tables=[{"name": "t"}, {"name": "prices", "textColumns": ["price"]}])
    pipeline.wait_condition("Ready")
    pipeline.wait_synced()
    assert {row["id"]: row["price"] for row in lake.rows("public.prices")} == {1: "1.50", 2: "NaN", 3: "3.00"}
    assert "fault" not in listed("public.prices") and metric("failed_tables") == 0
    assert not pipeline.condition("Degraded") and not pipeline.condition("Stalled")
    [(kind, note)] = pipeline.wait(lambda: told("TableResumed"), "the Event of its end")
    assert kind == "Normal" and "public.prices" in note and len(told(REASON)) == 1
