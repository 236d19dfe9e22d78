"""Times a program, and finds its peak memory.

A child starts with its parent's peak, so the program is started by this file, run as a small process of its own.
"""

import json
import resource
import statistics
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int = 0

    @staticmethod
    def of_repeats(costs: list["Cost"]) -> "Cost":
        """The median time and the highest peak."""
        return Cost(statistics.median(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))


class Line(NamedTuple):
    work: str
    cost: Cost
    beside: str
    yardstick: Cost


def measure(command: list[str], env: dict[str, str]) -> Cost:
    done = subprocess.run([sys.executable, "-IS", __file__, *command], env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-4000:]}")
    return Cost(*json.loads(done.stdout))


if __name__ == "__main__":
    started = time.perf_counter()
    code = subprocess.call(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    print([time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024])
    sys.exit(code)
