"""`make bench-operator`: many suspended pipelines, a tenth of them with a source that never answers."""

import argparse
import socket
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import S3, IcebergLake, Postgres, Source, cluster, wait_for
from harness.deployed import Deployed


def crowd(model: Deployed, count: int, silent_port: int) -> list[cluster.Object]:
    pipelines = []
    for index in range(count):
        uri = model.source.uri(port=silent_port if index % 10 == 0 else None)
        spec = model.spec | {"suspend": True, "source": model.spec["source"] | {"uri": uri}}
        pipelines.append(model.documents()[-1] | {"metadata": {"name": f"crowd-{index}"}, "spec": spec})
    return pipelines


def judged(namespace: str) -> dict[str, int]:
    """How many pipelines have each status of SourceValid."""
    listed = cluster.get(f"/apis/tailrace.dev/v1alpha1/namespaces/{namespace}/cdcpipelines")["items"]
    conditions = [condition for item in listed for condition in item["status"].get("conditions", [])]
    verdicts = [condition["status"] for condition in conditions if condition["type"] == "SourceValid"]
    return {status: verdicts.count(status) for status in ("True", "False")}


def seconds_to_provision(source: Source, lake: IcebergLake, folder: Path, name: str) -> float:
    """From the return of `kubectl apply` until the slot and the worker's Deployment exist."""
    newcomer = Deployed(source, lake, folder, name)
    newcomer.apply()
    started = time.monotonic()
    wait_for(newcomer.deployment, "a new pipeline to be provisioned")
    took = time.monotonic() - started
    assert source.slots()
    newcomer.kubectl("delete", "cdc", name)
    return took


def leader_usage() -> dict[str, Any]:
    process = cluster.process_of(wait_for(cluster.leader, "an operator to lead"))
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    user, system = (process / "stat").read_text().split()[13:15]
    memory = {name: int(status[name].split()[0]) / 1024 for name in ("VmHWM", "RssAnon")}
    return memory | {"cpu": (int(user) + int(system)) / 100}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipelines", type=int, default=500)
    count = parser.parse_args().pipelines
    cluster.install({})
    lake = IcebergLake("bench-operator", S3(reuse=True))
    with (
        Postgres(reuse=True) as server,
        Source(server) as source,
        tempfile.TemporaryDirectory() as folder,
        Deployed(source, lake, Path(folder)) as model,
        # The kernel accepts connections, and nothing ever reads them.
        socket.create_server((server.host, 0), backlog=4096) as silent,
    ):
        source.execute("create table t (id int primary key)")
        model.apply_secrets()
        pipelines = crowd(model, count, silent.getsockname()[1])
        dead = len(range(0, count, 10))
        started = time.monotonic()
        cluster.apply(pipelines, "--server-side", "--namespace", model.namespace)
        print(f"{count} pipelines applied: {time.monotonic() - started:.0f} s", flush=True)
        for what, status, wanted in ("healthy", "True", count - dead), ("silent", "False", dead):
            while judged(model.namespace)[status] < wanted:
                assert time.monotonic() - started < 900, judged(model.namespace)
                time.sleep(3)
            print(f"all {wanted} with a {what} source reported: {time.monotonic() - started:.0f} s", flush=True)

        times = [seconds_to_provision(source, lake, Path(folder), f"new-{index}") for index in range(5)]
        print(f"a new pipeline provisioned: {min(times):.1f} s to {max(times):.1f} s", flush=True)
        before, writes = leader_usage(), cluster.metrics()["tailrace_operator_status_writes_total"]
        time.sleep(75)
        after = leader_usage()
        writes = cluster.metrics()["tailrace_operator_status_writes_total"] - writes
        print(f"75 s at rest: {(after['cpu'] - before['cpu']) / 75:.2f} cores, {writes:.0f} status writes")
        print(f"the leader's memory: {after['VmHWM']:.0f} MiB resident at peak, {after['RssAnon']:.0f} MiB of heap now")


if __name__ == "__main__":
    main()
