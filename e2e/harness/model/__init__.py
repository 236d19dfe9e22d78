"""The model test: random transactions, DDL, edits and faults, with the source as the oracle.

`Run` has the rounds and the faults. `MirrorRun` compares each table with the source's. `HistoryRun` keeps an audit of
every change, and has an oracle for each table say whether the destination is one that the audit allows.
"""

from .history_run import HistoryRun
from .mirror_run import MirrorRun
from .run import Run

__all__ = ["HistoryRun", "MirrorRun", "Run"]
