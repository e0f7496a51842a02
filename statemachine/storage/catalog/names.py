"""Giving a definition a name, and finding what a name means."""

import json
import random
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from statemachine import jsontext
from statemachine.definition import Machine, needed_machines
from statemachine.definition.model import QueueBounds
from statemachine.storage import schema
from statemachine.storage.catalog import catalog, triggers
from statemachine.storage.catalog.catalog import Revision
from statemachine.storage.db.transaction import Row, Transaction
from statemachine.storage.executions.definitions import Definitions
from statemachine.storage.queues import settings as queue_settings

# Every revision's settings have a role, which is only ever shown.
DEFAULT_ROLE = "arn:aws:iam::000000000000:role/statemachine"

_VERSION = re.compile(r"[1-9][0-9]{0,17}")
_NO_QUEUES: Mapping[str, QueueBounds] = {}


class Target(NamedTuple):
    """What a start runs, and the version and alias by which it came to that."""

    name: str
    revision: Revision
    version: int | None = None
    alias: str | None = None


def resolve(transaction: Transaction, text: str) -> Target | None:
    """For NAME, NAME:VERSION or NAME:ALIAS. A name may hold a colon, so the whole text wins."""
    if (row := catalog.machine(transaction, text)) is not None:
        return target(transaction, row, None)
    name, _, qualifier = text.rpartition(":")
    if not name or (row := catalog.machine(transaction, name)) is None:
        return None
    return target(transaction, row, int(qualifier) if _VERSION.fullmatch(qualifier) else qualifier)


def target(transaction: Transaction, machine: Row, qualifier: int | str | None) -> Target | None:
    """None if the machine has no such version or alias. An alias draws a version by weight."""
    if qualifier is None:
        return Target(machine.name, catalog.revision(transaction, machine.revision))
    if isinstance(qualifier, int):
        return _version(transaction, machine, qualifier, None)
    # Nothing is locked, so the alias may be moved, and its old version deleted, between two reads.
    for _ in range(3):
        if (alias := catalog.alias(transaction, machine.id, qualifier)) is None:
            break
        numbers, weights = zip(*jsontext.loads(alias.routing), strict=True)
        if found := _version(transaction, machine, random.choices(numbers, weights)[0], qualifier):
            return found
    return None


def _version(
    transaction: Transaction, machine: Row, number: int, alias: str | None
) -> Target | None:
    if (row := catalog.version(transaction, machine.id, number)) is None:
        return None
    return Target(machine.name, catalog.revision(transaction, row.revision), number, alias)


def require_children(transaction: Transaction, machine: Machine) -> None:
    """Before it starts, so that no step is paid for on the way to a certain refusal."""
    program = machine._program
    if program.has_children:
        schema.require_newest_format(transaction, "children")
    needed_machines.require(machine, lambda name: resolve(transaction, name) is not None)


def register(
    transaction: Transaction, definitions: Definitions, machine: Machine, now: float
) -> bool:
    """Make the operator's definition the machine of its name, and say whether that is a change."""
    new = Revision(
        definition=machine.hash,
        mode=machine._program.mode.value,
        initial=True,
        from_client=False,
        created_at=now,
        settings={"roleArn": DEFAULT_ROLE},
    )
    row = catalog.claim_machine(transaction, machine.name, new, {})
    queues, old_queues = machine._program.queues, _NO_QUEUES
    if row.revision != new.id:
        old = catalog.revision(transaction, row.revision)
        if (old.definition, old.mode, old.from_client) == (new.definition, new.mode, False):
            return False
        new = replace(new, initial=False, settings=old.settings)
        if queues:
            old_queues = definitions.machine(transaction, old.definition)._program.queues
    if queues:
        schema.require_newest_format(transaction, "queues")
        of_others = partial(_queues_of_others, transaction, definitions, machine.name)
        queue_settings.redeclare(transaction, old_queues, queues, of_others)
    triggers.replace_all(transaction, machine.name, machine._program.triggers, now)
    definitions.store(transaction, machine)
    catalog.add_revision(transaction, new, readable_text(machine))
    catalog.set_revision(transaction, row.id, new.id)
    return True


def _queues_of_others(
    transaction: Transaction, definitions: Definitions, name: str
) -> list[queue_settings.Declared]:
    """The most recently registered first."""
    rows = [row for row in catalog.machine_page(transaction, None, None) if row.name != name]
    rows.sort(key=lambda row: -row.updated_at)
    return [definitions.machine(transaction, row.definition)._program.queues for row in rows]


def unregister(transaction: Transaction, name: str) -> bool:
    """With its versions, aliases and triggers. Says whether there was such a machine."""
    if (row := catalog.machine(transaction, name, lock=True)) is not None:
        triggers.replace_all(transaction, name, {}, 0)
        catalog.delete_machine(transaction, row.id)
    return row is not None


def readable_text(machine: Machine, *, without: str | None = None) -> str:
    """The source of a definition that came without one."""
    data = {name: value for name, value in machine.to_dict().items() if name != without}
    return json.dumps(data, indent=2, ensure_ascii=False)
