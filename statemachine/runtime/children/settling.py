"""Taking the mail about children, which any worker does, whatever tasks it has."""

import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from statemachine import jsontext
from statemachine.clock import Clock
from statemachine.errors import InvalidOperation
from statemachine.interpreter.features import FEATURES
from statemachine.interpreter.state import Status
from statemachine.logs import log
from statemachine.runtime import operations
from statemachine.runtime.attempts import Attempts
from statemachine.runtime.children import aws_shapes, maps, rules
from statemachine.runtime.children.endings import answer_of
from statemachine.storage import schema
from statemachine.storage.db.transaction import Row, Transaction
from statemachine.storage.executions import executions
from statemachine.storage.executions.definitions import Definitions
from statemachine.storage.mail import links, map_runs, tokens
from statemachine.storage.mail.map_runs import MapRun
from statemachine.storage.scheduling import workers
from statemachine.telemetry import hooks as telemetry

_MAIL_AT_ONCE = 500
_CHANGES_AT_ONCE = 32  # of children, each of which takes a commit
_LINKS_AT_ONCE = 200
_LINKS_BESIDE_OLD_WORKERS = 4000

# The ids of the rows of mail, by the child or the Map that they name.
Mail = dict[int, list[int]]
# What a piece of work is about: a "map" run, a "child" that has ended, or a "change" to one.
Key = tuple[str, int | None]


def _describe(key: Key) -> str:
    return f"pass on news of {'map run' if key[0] == 'map' else 'child'} {key[1]}"


class Settler:
    """Each piece of work is a transaction of its own, and removes its mail as it commits."""

    def __init__(
        self,
        open_transaction: Callable[[], AbstractContextManager[Transaction]],
        definitions: Definitions,
        clock: Clock,
        monotonic: Callable[[], float],
    ) -> None:
        self._open, self._definitions = open_transaction, definitions
        self._clock, self._monotonic = clock, monotonic
        self._swept_to = self._read_to = 0  # the last link, and the last mail
        self._attempts = Attempts(open_transaction, monotonic, _describe)

    def sweep(self) -> None:
        """Post the mail that release 0.1.0 wouldn't have, for the next of the waiting links.

        It goes slowly unless such a worker is known to be living, since it rarely finds anything.
        """
        with self._open() as transaction:
            if not schema.has_newest_format(transaction):  # another process may migrate it
                return
            is_hurried = self._swept_to and not all(
                map(FEATURES.issubset, workers.living(transaction))
            )
            most = _LINKS_BESIDE_OLD_WORKERS if is_hurried else _LINKS_AT_ONCE
            found, self._swept_to = links.overlooked(transaction, self._swept_to, most)
            if found := links.without_mail(transaction, found):
                links.post(transaction, found)
                transaction.commit()

    def settle(self) -> bool:
        """Take some of the mail. False if there was nothing to do, apart from what is paused."""
        with self._open() as transaction:
            mail, owners = self._next_mail(transaction)
            of_maps = [
                run.id
                for run in map_runs.with_room(transaction)
                if not self._attempts.is_paused(("map", run.id))
                and maps.wants_children(transaction, run.id, run.next_item)
            ]
        if not mail and not of_maps:
            return False
        groups: dict[int | None, Mail] = defaultdict(dict, {map_id: {} for map_id in of_maps})
        for row in mail:
            if row.child_id is None:
                groups[row.map_id].setdefault(0, []).append(row.id)
            else:
                groups[owners.get(row.child_id)].setdefault(row.child_id, []).append(row.id)
        changes: Mail = {}
        for map_id, its_mail in groups.items():
            take = partial(self._take_endings, map_id, owners, changes)
            if map_id is not None:
                self._attempts.run(("map", map_id), partial(take, its_mail))
            elif not self._attempts.run(None, partial(take, its_mail)):
                for child_id, mail_ids in its_mail.items():  # to learn whose trouble it is
                    self._attempts.run(("child", child_id), partial(take, {child_id: mail_ids}))
        for child_id, mail_ids in list(changes.items())[:_CHANGES_AT_ONCE]:
            self._attempts.run(
                ("change", child_id), partial(self._change_child, child_id, mail_ids)
            )
        return True

    def _next_mail(self, transaction: Transaction) -> tuple[list[Row], dict[int, int | None]]:
        """The next page that has any which isn't paused, and the Map of each child that it names.

        Pages are taken in turn, so neither a wide tree's stop nor stuck mail holds up the rest.
        """
        has_begun_again = self._read_to == 0
        while True:
            page = links.mail_after(transaction, self._read_to, _MAIL_AT_ONCE)
            self._read_to = page[-1].id if len(page) == _MAIL_AT_ONCE else 0
            child_ids = [row.child_id for row in page if row.child_id]
            owners = links.owners_of(transaction, child_ids) if child_ids else {}
            mail = [
                row
                for row in page
                if not self._attempts.is_paused(("child", row.child_id))
                and not self._attempts.is_paused(("change", row.child_id))
                and not self._attempts.is_paused(("map", row.map_id or owners.get(row.child_id)))
            ]
            if mail or (has_begun_again and self._read_to == 0):
                return mail, owners
            has_begun_again |= self._read_to == 0

    def stop_tree(self, root_id: int, seconds: float) -> None:
        """Take mail until nothing below this ended execution is awaited, or for this long."""
        ids, give_up_at = {root_id}, self._monotonic() + seconds
        while self._monotonic() < give_up_at:
            with self._open() as transaction:
                awaited = links.awaited_children(transaction, list(ids))
            if not awaited or not self.settle():
                return
            ids = {*awaited, *(child for children in awaited.values() for child in children)}

    # Endings go up

    def _take_endings(
        self,
        map_id: int | None,
        owners: dict[int, int | None],
        changes: Mail,
        mail: Mail,
        transaction: Transaction,
    ) -> None:
        """Adds to `changes` the children that must be stopped, redriven or upgraded."""
        run = None if map_id is None else map_runs.lock(transaction, map_id)
        if map_id is not None and run is None and map_runs.find(transaction, map_id):
            return  # another worker has it
        found = links.lock(transaction, [child_id for child_id in mail if child_id in owners])
        waiting = {link.token for link in found.values()} | {run and run.token}
        waits = tokens.lock_waits(transaction, [token for token in waiting if token])
        done = [each for child_id in mail if child_id not in owners for each in mail[child_id]]
        ended: list[Row] = []
        for child_id, link in found.items():
            if link.token is not None and link.token not in waits:
                continue  # its parent is writing just now
            is_open = link.token is not None and waits[link.token].is_open
            if link.token is not None and self._needs_change(link, run, is_open=is_open):
                changes[child_id] = mail[child_id]
                continue
            if link.status != Status.RUNNING and is_open:
                # One that ended too late stays awaited, since an upgrade may move the deadline.
                ended += [link] if link.ended_at < waits[link.token].deadline else []
            elif link.token is not None and not is_open:
                links.settle(transaction, [child_id])
            done += mail[child_id]
        if run is None:
            self._answer_parents(transaction, ended, waits)
        elif run.token is not None and run.token not in waits:
            return
        else:
            self._advance(transaction, run, ended, waits)
        links.remove_mail(transaction, done)

    @staticmethod
    def _needs_change(link: Row, run: MapRun | None, *, is_open: bool) -> bool:
        if not is_open:
            return bool(link.status == Status.RUNNING)
        is_behind = run is not None and link.definition != run.definition
        return bool(link.reopens or (is_behind and link.status == Status.RUNNING))

    def _answer_parents(
        self, transaction: Transaction, ended: list[Row], waits: dict[str, tokens.Wait]
    ) -> None:
        rows = executions.by_names(transaction, [link.name for link in ended])
        # One that was redriven since its link was read will post mail again when it ends.
        ended = [link for link in ended if rows[link.name].ended_at == link.ended_at]
        answers = []
        for link in ended:
            child = rows[link.name]
            resource = jsontext.loads(child.origin)["lineage"].get("by")
            answer = (
                aws_shapes.answer(transaction, child, resource) if resource else answer_of(child)
            )
            answers.append(tokens.ChildsAnswer(waits[link.token], answer, child.ended_at))
        tokens.answer_waits(transaction, answers)
        links.settle(transaction, [link.child_id for link in ended])

    def _advance(
        self, transaction: Transaction, run: MapRun, ended: list[Row], waits: dict[str, tokens.Wait]
    ) -> None:
        if run.token is None:
            return
        wait, now = waits[run.token], self._clock.now()
        if wait.is_open:
            parent = executions.origin_without_input(transaction, run.parent_id)
            answer = maps.count(transaction, run, ended)
            if answer is None:
                answer = maps.make_children(transaction, run, parent, self._definitions, now)
            if answer is None and not run.active and run.next_item == run.total:
                answer = maps.results(transaction, run, parent)
            if answer is not None:
                at = max((link.ended_at for link in ended), default=run.started_at)
                tokens.answer_waits(transaction, [tokens.ChildsAnswer(wait, answer, at)])
                run.token = None
        else:
            run.token = None
        map_runs.save(transaction, run)

    # Stops, redrives and upgrades go down

    def _change_child(self, child_id: int, mail_ids: list[int], transaction: Transaction) -> None:
        if (link := links.lock(transaction, [child_id]).get(child_id)) is None:
            return
        definitions, now = self._definitions, self._clock.now()
        if link.token is not None and not tokens.is_open(transaction, link.token):
            cause = rules.NO_LONGER_AWAITED
            if stopped := operations.stop(transaction, definitions, link.name, now, None, cause):
                telemetry.observe_stop(stopped, now)
            links.settle(transaction, [child_id])
        elif link.token is not None:
            if link.map_id is not None:
                self._upgrade(transaction, link, now)
            if link.reopens:
                operations.reopen_child(transaction, definitions, link.name, now)
                links.mark_reopened(transaction, child_id)
                links.post(transaction, [child_id])  # it may have stayed ended
        links.remove_mail(transaction, mail_ids)

    def _upgrade(self, transaction: Transaction, link: Row, now: float) -> None:
        run = map_runs.find(transaction, link.map_id)
        if run is None or run.definition == link.definition or link.status == Status.SUCCEEDED:
            return
        machine = self._definitions.machine(transaction, run.definition)
        try:
            operations.upgrade_child(transaction, self._definitions, link.name, now, machine)
        except InvalidOperation as refusal:  # it has moved on since its parent's upgrade looked
            log(logging.WARNING, link.name, None, f"A Map's child keeps its definition: {refusal}")
