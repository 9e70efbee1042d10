"""Follow a round's jobs: take in their records as they end, and keep results.csv and the terminal current."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from mlpkit.sweeps.results.terminal import Bar
from mlpkit.sweeps.running.progress import Progress
from mlpkit.sweeps.storage.job_store import JobStore
from mlpkit.sweeps.storage.records import LOST, Plan, Record, Row

QUIET_SECONDS = 2.0  # Between writes of results.csv while all goes well.
SHARE = 0.05  # Of the time, at most, goes into those.
URGENT_SHARE = 0.25  # The same while trials are being lost.
FREE_SECONDS = 1.0  # Of writing, for which no loss is kept waiting.


class Monitor:
    """Call it with each `Progress`. `write(rows)` writes results.csv, with `rows` over the stored ones."""

    def __init__(
        self, plans: Sequence[Plan], job_store: JobStore, bar: Bar, write: Callable[[Mapping[int, Row]], None]
    ) -> None:
        self.running = {plan.number: plan for plan in plans}
        self.job_store, self.bar, self.write = job_store, bar, write
        self.early: dict[int, Row] = {}  # Trials that are lost, in jobs that go on.
        self.said: set[int] = set()
        self.stale, self.urgent = True, False
        self.began = self.written = time.monotonic()
        self.spent = 0.0
        self.lock = threading.Lock()

    def __call__(self, progress: Progress) -> None:
        with self.lock:
            self.bar(progress)
            lost = {trial: {"status": status, "reason": reason} for trial, status, reason in progress.lost}
            self.early |= lost
            self._say(lost)
            if progress.done == 1 and (plan := self.running.get(progress.job)):
                self._take(plan)
            now = time.monotonic()
            if self.urgent:
                due = self.spent <= FREE_SECONDS + URGENT_SHARE * (now - self.began)
            else:
                due = now - self.written >= QUIET_SECONDS and self.spent <= SHARE * (now - self.began)
            if self.running and due and (self.stale or self.urgent):
                self.flush()

    def flush(self) -> None:
        began = time.monotonic()
        self.write(self.early)
        self.written, self.stale, self.urgent = time.monotonic(), False, False
        self.spent += self.written - began

    def gather(self) -> None:
        """Take in the records that no progress told of."""
        for plan in list(self.running.values()):
            self._take(plan)

    def give_up(self) -> None:
        """The launcher has returned, so a job without a record will have none."""
        for plan in list(self.running.values()):
            row = {"status": "failed", "reason": "Its worker ended before it did."}
            numbers = [trial.number for trial in plan.trials]
            Record(numbers, [row] * len(numbers), plan.until).save(plan.folder, {}, {})
            self._take(plan)

    def _take(self, plan: Plan) -> None:
        if record := Record.load(plan.folder):
            self.job_store.take(plan.number, record)
            del self.running[plan.number]
            rows = dict(zip(record.trials, record.rows, strict=True))
            self.early = {trial: row for trial, row in self.early.items() if trial not in rows}
            self._say({n: row for n, row in rows.items() if row["status"] in LOST})
            self.stale = True

    def _say(self, lost: Mapping[int, Row]) -> None:
        kinds = {n: (row["status"], row["reason"]) for n, row in lost.items() if n not in self.said}
        self.said.update(kinds)
        self.urgent |= bool(kinds)
        for kind, count in Counter(kinds.values()).items():
            self.bar.lost(next(trial for trial, own in kinds.items() if own == kind), count, *kind)
