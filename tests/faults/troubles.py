"""The simulation's troubles that fall on one execution, or on the disk, and must harm nobody else.

The first execution of a plan is the victim of its refused commits and its slow step. The others are
held to all the usual rules meanwhile, and must also end before that slow step does.
"""

from contextlib import contextmanager
from unittest.mock import patch

from statemachine.runtime.triggers.starts import Starter
from statemachine.runtime.worker import step as steps
from statemachine.storage.db.failures import DatabaseFailure, Trouble
from statemachine.storage.executions import journal
from tests.faults.rules import require

# What a journal row must hold to be refused. The last is refused only while the storm lasts.
REFUSALS = {"calls": '"scheduled"', "results": '"returned"', "everything": ""}

_DISK_FULL_SECONDS = 8


class Troubles:
    def __init__(self, world):
        self.world, self.plan = world, world.plan
        self.victim = f"{self.plan.workloads[0]}-0"
        self._slow, self._slow_until = None, 0
        self._full_until, self._deciding = 0, False

    def may_fail(self, name):
        return self.plan.refusal is not None and name == self.victim

    def excuse(self, run, error):
        """Whether `run` may raise this: for its own refusal, or for a trouble that all share."""
        if "is refused" in str(error):
            return self.may_fail(run.new.origin.name)
        plan = self.plan
        return bool(plan.errors or plan.freezes or plan.full_disk or plan.failed_reads)

    def lets_end(self, step):
        """The slow step lasts longer than the lease, and until all that needn't wait have ended."""
        world = self.world
        if self.plan.slow_step and self._slow is None and step.state.origin.name == self.victim:
            self._slow, self._slow_until = step, world.elapsed + world.lease_seconds + 5
            world.record("slow step", self.victim)
        if step is not self._slow:
            return True
        wanted, followed = world.outside.wanted, world.watch.executions
        agent = wanted[self.victim][2]
        others = [n for n in wanted if n != self.victim and not (agent and wanted[n][2] == agent)]
        ended = all(n in followed and followed[n].row.status != "RUNNING" for n in others)
        return ended and world.elapsed > self._slow_until

    def before_statement(self, *, writes, committing):
        world = self.world
        if self._deciding and world.happens(self.plan.failed_reads):
            world.record("failed read")
            raise DatabaseFailure("the read failed", Trouble.UNREACHABLE)
        if writes and committing and world.happens(self.plan.full_disk):
            self._full_until = world.elapsed + _DISK_FULL_SECONDS
        if writes and world.elapsed < self._full_until:
            world.record("full disk")
            raise DatabaseFailure("the disk is full", Trouble.UNAVAILABLE)

    @contextmanager
    def in_control(self):
        world, append, deliver = self.world, journal.append, steps.deliver

        def refusing(transaction, rows, **options):
            refusal = self.plan.refusal
            if refusal and (refusal != "everything" or world.stormy):
                # Its row may be of this very transaction, which only that can see.
                query = f"SELECT id FROM statemachine_executions WHERE name = '{self.victim}'"
                ids = [row[0] for row in transaction.connection.exec_driver_sql(query)]
                texts = [events or "" for _, events, key, _ in rows if key in ids]
                if any(REFUSALS[refusal] in text for text in texts):
                    world.record("refused commit")
                    raise DatabaseFailure("its row is refused", Trouble.REFUSED)
            return append(transaction, rows, **options)

        def watched(decision, inbox, *rest):
            locked = inbox.transactional is None and world.acting.is_writing()
            world.checking(require, not locked, "no expression under the worker's lock")
            was, self._deciding = self._deciding, True
            try:
                deliver(decision, inbox, *rest)
            finally:
                self._deciding = was

        def preparing(*arguments, prepare=Starter.prepare, **options):
            locked = world.acting.is_writing()
            world.checking(require, not locked, "no expression under the worker's lock")
            return prepare(*arguments, **options)

        with (
            patch.object(journal, "append", refusing),
            patch.object(steps, "deliver", watched),
            patch.object(Starter, "prepare", preparing),
        ):
            yield

    @contextmanager
    def for_others(self):
        """Others act while one is frozen, perhaps in a step, and their reads aren't that step's."""
        was, self._deciding = self._deciding, False
        try:
            yield
        finally:
            self._deciding = was
