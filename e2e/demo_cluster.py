"""`make demo-cluster`: runs examples/orders-to-iceberg.yaml through Helm and kubectl, into S3."""

import tempfile
from pathlib import Path

from demo import TARGET, show
from harness import ROOT, S3, IcebergLake, Postgres, Source, cluster
from harness.deployed import Deployed, prepare_orders_example


def main() -> None:
    show("Installing the operator:", f"helm install tailrace charts/tailrace --namespace {cluster.SYSTEM}")
    cluster.install()
    lake = IcebergLake("warehouse", S3(reuse=True))
    with Postgres() as server, tempfile.TemporaryDirectory() as folder:
        source = Source(server, name="sales")
        orders = Deployed(source, lake, Path(folder), name="orders", namespace="demo")
        changes = prepare_orders_example(orders)

        def kubectl(*arguments: str) -> None:
            show(f"$ kubectl {' '.join(arguments)}".replace(f"{ROOT}/", ""), orders.kubectl(*arguments))

        def read(title: str) -> None:
            orders.wait_synced()
            rows = lake.sql(f"from {lake.scan(TARGET)} order by id")
            show(title, "\n".join(" | ".join(map(str, row)) for row in rows))

        show("PostgreSQL holds:", source.run("psql", "-Xc", "table inventory.customer_orders"))
        kubectl("apply", "-f", str(ROOT / "examples/orders-to-iceberg.yaml"))
        kubectl("wait", "--for=condition=Ready", "cdc/orders", "--timeout=5m")
        kubectl("get", "cdc,pods")
        read(f"DuckDB reads {TARGET} from S3:")
        source.script(changes)
        show("Changing the source:", changes)
        read("The lake has followed:")
        kubectl("delete", "cdc/orders")
        show("Slots left in PostgreSQL:", ", ".join(source.slots()) or "none")


if __name__ == "__main__":
    main()
