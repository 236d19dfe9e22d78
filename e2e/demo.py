"""`make demo`: runs examples/orders-to-iceberg.yaml on a throw-away PostgreSQL, into a local warehouse."""

import shutil
import textwrap

import yaml

from harness import ROOT, IcebergLake, Pipeline, Postgres, Source, sql_blocks

FOLDER = ROOT / "target/demo"
TARGET = "sales_analytics.customer_orders"


def show(title: str, text: str) -> None:
    print("", title, "", textwrap.indent(text.strip("\n"), "    "), sep="\n", flush=True)


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    setup, changes = sql_blocks(ROOT / "examples/orders.sql")
    example = yaml.safe_load((ROOT / "examples/orders-to-iceberg.yaml").read_text())["spec"]
    lake = IcebergLake(FOLDER / "warehouse")

    with Postgres() as server, Source(server, name="sales") as source:
        source.execute(f"create role orders_cdc login replication password '{server.password}'")
        source.script(setup)
        show("A throw-away PostgreSQL holds:", source.run("psql", "-Xc", "table inventory.customer_orders"))

        pipeline = Pipeline(source, lake, FOLDER, name="orders")
        pipeline.secrets = {"sales": {"password": server.password}}
        pipeline.spec = example | {"destination": lake.destination()}
        for table in example["tables"]:
            table["transform"] = " ".join(table["transform"].split())
        pipeline.configure(source={"uri": source.uri("orders_cdc")})
        manifest = pipeline.write().relative_to(ROOT)
        show(f"Starting `tailrace run -f {manifest}`, with:", yaml.safe_dump(pipeline.spec, sort_keys=False))

        worker = pipeline.start()
        try:
            worker.wait_synced()
            show(f"The Iceberg table {TARGET} after the initial copy:", pipeline.call("rows", TARGET).stdout)
            source.script(changes)
            show("Changing the source:", changes)
            worker.wait_synced()
            show("The lake has followed:", pipeline.call("rows", TARGET).stdout)
            worker.stop()
        finally:
            worker.kill()

    show(
        "PostgreSQL and the worker are gone, and the lake stays. Query it with any Iceberg reader:",
        f"target/debug/tailrace rows -f {manifest} {TARGET}\nduckdb -c \"FROM iceberg_scan('{lake.folder(TARGET)}')\"",
    )


if __name__ == "__main__":
    main()
