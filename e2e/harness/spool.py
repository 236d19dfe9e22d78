"""What the tests of failed tables and of the spool share."""

from .lake import Lake
from .rows import Name
from .source import Source
from .worker import Report, Worker, parse_lsn


def count_rows(lake: Lake, table: str) -> int:
    """By one reader, since two may see different commits of a table that is being written."""
    return len(next(iter(lake.read(table).values()))) if Name.of(table) in lake.tables() else 0


def spool_objects(lake: Lake) -> list[str]:
    return [path for path in lake.paths() if "/_tailrace/" in path and "/spool/" in path]


def wait_failed(worker: Worker, table: str, reason: str) -> Report:
    """The table's status, once it has failed for this reason."""

    def probe() -> Report | None:
        status = worker.table(table)
        return status if status.get("state") == "Failed" and status["fault"]["reason"] == reason else None

    return worker.wait(probe, f"{table} failing with {reason}")


def slot_has_passed(source: Source, position: str) -> bool:
    return parse_lsn(source.slot("confirmed_flush_lsn::text")) >= parse_lsn(position)


def wait_slot_moved(worker: Worker) -> None:
    """Returns when the slot no longer holds anything that the source has committed so far."""
    position = worker.source.mark()
    worker.wait(lambda: slot_has_passed(worker.source, position), f"the slot passing {position}")
