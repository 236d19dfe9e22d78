"""Prints a Markdown table: median times, their ratio, and the worker's highest peak of memory."""

import argparse
import contextlib
import os
import tempfile
from pathlib import Path

from harness import S3, Postgres

from .rig import Rig
from .rows import ROWS

MORE = "See also: make bench-rabbitmq, make bench-aging and make bench-operator."


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=...", description=__doc__, epilog=MORE)
    parser.add_argument("rows", nargs="*", help=f"all, or those that start with these: {', '.join(ROWS)}")
    parser.add_argument("--scale", type=float, default=1, help="1 is 10 million rows and 2 million changes")
    parser.add_argument("--repeats", type=int, default=3, help="how many runs each median is of (3)")
    parser.add_argument("--s3", action="store_true", help="write to the test bed's S3, not to a folder")
    parser.add_argument("--tls", action="store_true", help="reach PostgreSQL over TLS, on both sides")
    options = parser.parse_args()
    for prefix in options.rows:
        if not any(name.startswith(prefix) for name in ROWS):
            parser.error(f"no row starts with {prefix}; there are: {', '.join(ROWS)}")
    if options.scale <= 0 or options.repeats < 1:
        parser.error("--scale and --repeats must be above 0")

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Postgres())
        # Only the filling of tables gains from these; autovacuum would start in the middle of a measurement.
        server.configure(synchronous_commit="off", max_wal_size="8GB", maintenance_work_mem="512MB", autovacuum="off")
        s3 = stack.enter_context(S3()) if options.s3 else None
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-bench-")))
        rig = Rig(server, s3, folder, "require" if options.tls else "disable", options.scale, options.repeats)

        setting = f"PostgreSQL {server.major}, sslmode={rig.sslmode}, {'S3' if s3 else 'a local warehouse'}"
        print(f"{setting}, {os.cpu_count()} cores, median of {rig.repeats}.\n")
        print("| Work | Tailrace | Peak memory | Beside | Its time | Ratio |\n" + "| --- " * 6 + "|", flush=True)
        for name, row in ROWS.items():
            if name.startswith(tuple(options.rows) or ""):
                for work, cost, beside, yardstick in row(rig):
                    ours = f"{cost.seconds:.2f} s | {cost.peak_bytes / 2**20:.0f} MiB"
                    theirs = f"{beside} | {yardstick.seconds:.2f} s"
                    print(f"| {work} | {ours} | {theirs} | {cost.seconds / yardstick.seconds:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
