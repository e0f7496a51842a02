"""`stop`, `redrive`, `upgrade`, `replay` and `prune`."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from statemachine.api.administration import require_sql
from statemachine.api.definitions import compiled
from statemachine.api.engine import Engine
from statemachine.api.execution import Execution
from statemachine.api.inspection import Inspection, serial_number
from statemachine.api.listed_family import family_of
from statemachine.cli import limit_options, opening, options
from statemachine.cli.definition_files import load_one
from statemachine.cli.output import terminal
from statemachine.cli.output.hints import Hints, offer
from statemachine.cli.output.logs import configure_logging
from statemachine.cli.output.status_report import offer_resume, summary_json
from statemachine.cli.output.terminal import Exit, count
from statemachine.cli.task_loading import load_tasks
from statemachine.definition import split_resource, with_aws_children
from statemachine.definition.machine import hash_as_given
from statemachine.definition.model import Mode
from statemachine.errors import ExecutionNotFound, InvalidOperation, ReplayMismatch
from statemachine.interpreter.state import Status
from statemachine.limits import Limits
from statemachine.tasks import fitting
from statemachine.tasks.registry import Registry

_names = click.argument("names", nargs=-1, metavar="[NAME]...")


def _selection(
    engine: Engine,
    names: Sequence[str],
    every: bool,
    filters: dict[str, Any],
    usual: Sequence[Status],
    *,
    express_too: bool = False,
) -> list[str]:
    """The named executions, or else the Standard ones that match, of the `usual` statuses.

    Oldest first, so that an agent's executions rejoin its line in their order.
    """
    if bool(names) == (every or any(value is not None for value in filters.values())):
        raise click.UsageError(
            "give either executions' names, or a filter, such as --machine, --label or --all"
        )
    if names:
        return [opening.find(engine, name).name for name in dict.fromkeys(names)]
    statuses = usual if filters.get("status") is None else [filters["status"]]
    found = sorted(
        (serial_number(execution), execution.name)
        for status in statuses
        for execution in _matching(engine, {**filters, "status": status})
        if express_too or execution.mode is Mode.STANDARD
    )
    return list(dict.fromkeys(name for _, name in found))


def _matching(engine: Engine, filters: dict[str, Any]) -> Iterator[Execution]:
    last = None
    while page := engine.list(limit=200, after=last, **filters):
        yield from page
        last = page[-1]


def _each(names: list[str], operate: Callable[[str], str], as_json: bool) -> bool:
    """One that is refused doesn't keep the others from their turn. Says whether none was."""
    results = []
    for name in names:
        try:
            result, reason = operate(name), None
        except (InvalidOperation, ExecutionNotFound) as error:
            result, reason = "refused", str(error)
        except ReplayMismatch as error:
            result, reason = "differs", str(error)
        results.append({"name": name, "result": result, "reason": reason})
        if not as_json:
            verdict = terminal.style(result, "red" if reason else "green")
            because = f": {terminal.text(reason)}" if reason else ""
            terminal.out(f"{terminal.line(name)}: {verdict}{because}")
    refused = sum(result["reason"] is not None for result in results)
    if as_json:
        terminal.out_json(results)
    elif len(names) != 1:
        remark = f", {refused:,} without success" if refused else ""
        terminal.note(f"{count(len(names), 'execution')}{remark}.")
    return not refused


def _in_stopping_order(engine: Engine, oldest_first: list[str]) -> list[str]:
    """So that stopping one doesn't set off another that is about to be stopped.

    Parents go first, or they would retry or catch their children's end. Otherwise the newest go
    first, or an agent's turn would pass to the next in its line.
    """
    family = family_of(engine)

    def depth(name: str) -> int:
        try:
            return len(family.waiting_line(engine.get(name)))
        except ExecutionNotFound:  # pruned meanwhile, which its turn reports
            return 0

    newest_first = oldest_first[::-1]
    return sorted(newest_first, key=depth)


def _without_awaited_children(engine: Engine, names: list[str]) -> list[str]:
    """A parent's redrive reopens those that it still needs. A Retry has replaced the others, or a
    Catch has made up for them, so running them again would repeat their work.
    """
    family = family_of(engine)
    kept = [name for name in names if not family.was_awaited(engine.get(name))]
    if left := len(names) - len(kept):
        terminal.note(
            f"Left out {count(left, 'child execution')}: a parent's redrive reopens those that it "
            "needs. To redrive them by themselves, add --parent NAME."
        )
    return kept


@click.command()
@click.argument("name", required=False)
@click.option("--error", metavar="NAME", help="The error to record.")
@click.option("--cause", metavar="TEXT", help="The cause to record.")
@options.status
@options.machine
@options.agent
@options.filters
@click.option("--all", "every", is_flag=True, help="All that are running.")
@click.option(
    "--yes", is_flag=True, help="Stop all that the filter takes. Without it, only list them."
)
@options.db
@options.as_json
def stop(
    name: str | None,
    error: str | None,
    cause: str | None,
    every: bool,
    yes: bool,
    db: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """End the execution NAME as ABORTED, and cancel its tasks. `redrive` reopens it.

    With a filter and --yes, it stops all the running executions that match.
    """

    def operate(name: str) -> str:
        if not yes:
            return "would be stopped"
        status = engine.stop(name, error=error, cause=cause).status
        return "stopped" if status is Status.ABORTED else f"had already ended as {status}"

    if filters["status"] not in (None, Status.RUNNING):
        raise click.UsageError("only RUNNING executions can be stopped; leave --status out")
    with opening.existing(db) as engine:
        names = [] if name is None else [name]
        chosen = _selection(engine, names, every, filters, [Status.RUNNING], express_too=True)
        if name is None:
            if not _each(_in_stopping_order(engine, chosen), operate, as_json):
                sys.exit(Exit.FAILED)
            if chosen and not yes:
                terminal.complain("nothing was stopped; to stop these, add --yes")
                sys.exit(Exit.WRONG_USE)
            return
        was_running = engine.get(name).status is Status.RUNNING
        execution = engine.stop(name, error=error, cause=cause)
    if as_json:
        terminal.out_json(summary_json(execution))
    elif was_running and execution.status is Status.ABORTED:
        terminal.out(f"Stopped {terminal.line(name)}.")
    else:
        terminal.out(f"{terminal.line(name)} had already ended as {execution.status}.")


@click.command()
@_names
@options.status
@options.machine
@options.agent
@options.error
@options.filters
@click.option("--all", "every", is_flag=True, help="All that are FAILED or TIMED_OUT.")
@options.dry_run
@options.db
@options.as_json
def redrive(
    names: tuple[str, ...],
    every: bool,
    dry_run: bool,
    db: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """Reopen executions where they failed, keeping finished steps. A worker or `resume` goes on.

    A filter takes stopped executions only with --status ABORTED, and children that a parent waited
    for only with --parent. It warns of an execution that its agent has passed; --dry-run shows
    that beforehand.
    """

    def operate(name: str) -> str:
        engine.redrive(name, dry_run=dry_run)
        return "would be redriven" if dry_run else "redriven"

    require_sql(db, "redrive")
    configure_logging(logging.WARNING, form="brief")
    with opening.existing(db) as engine:
        chosen = _selection(engine, names, every, filters, [Status.FAILED, Status.TIMED_OUT])
        if not names and filters["parent"] is None:
            chosen = _without_awaited_children(engine, chosen)
        if not _each(chosen, operate, as_json):
            sys.exit(Exit.FAILED)
        if len(chosen) == 1 and not dry_run and not as_json:
            offer_resume(engine, engine.get(chosen[0]), Hints(db))


@click.command()
@click.argument("definition")
@_names
@options.status
@options.machine
@options.agent
@options.error
@options.filters
@click.option("--all", "every", is_flag=True, help="All of its machine that haven't succeeded.")
@options.substitutions
@options.tasks
@options.dry_run
@limit_options.of_definitions
@options.db
@options.as_json
def upgrade(
    definition: str,
    names: tuple[str, ...],
    every: bool,
    substitutions: dict[str, str],
    task_sources: tuple[str, ...],
    dry_run: bool,
    limits: Limits,
    db: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """Move running or failed executions to DEFINITION. A failed one then needs `redrive`.

    A filter takes only executions of the machine that DEFINITION names, unless it has --machine.

    No task is called here. Give --tasks aws if it starts others with states:startExecution.
    """
    require_sql(db, "upgrade")
    first, last = (split_resource(text)[0] for text in (definition, (definition, *names)[-1]))
    if not os.path.exists(first) and os.path.isfile(last):
        raise click.UsageError(f"the definition comes first: put {names[-1]!r} before the names")
    given, tasks = load_one(definition, substitutions, limits), load_tasks(task_sources)
    machine = fitting.as_it_runs(Registry(tasks), given)
    if (
        not names
        and (every or any(v is not None for v in filters.values()))
        and filters["machine"] is None
    ):
        filters["machine"] = machine.name

    def operate(name: str) -> str:
        old = Inspection(engine.get(name)).machine
        mark = compiled(old).aws_children or compiled(machine).aws_children  # an upgrade keeps it
        if hash_as_given(old) == with_aws_children(machine, mark).hash:
            return "unchanged"
        engine.upgrade(name, machine, dry_run=dry_run)
        return "would be upgraded" if dry_run else "upgraded"

    with opening.existing(db, tasks=tasks) as engine:
        usual = [status for status in Status if status is not Status.SUCCEEDED]
        chosen = _selection(engine, names, every, filters, usual)
        if not _each(chosen, operate, as_json):
            sys.exit(Exit.FAILED)
        if len(chosen) == 1 and not dry_run and not as_json:
            execution, hints = engine.get(chosen[0]), Hints(db)
            if execution.status not in (Status.RUNNING, Status.SUCCEEDED):
                needs_tasks = Inspection(execution).needs_given_tasks()
                resume = hints.resume(execution.name, needs_tasks=needs_tasks)
                terminal.note(offer("Go on with", hints.command("redrive", execution.name), resume))


@click.command()
@_names
@options.status
@options.machine
@options.agent
@options.error
@options.filters
@click.option("--all", "every", is_flag=True, help="All Standard executions.")
@options.db
@options.as_json
def replay(
    names: tuple[str, ...], every: bool, db: str | None, as_json: bool, **filters: Any
) -> None:
    """Decide executions again from their signals, calling no task, and compare the events."""

    def operate(name: str) -> str:
        engine.replay(name)
        return "agrees"

    with opening.existing(db) as engine:
        if not _each(_selection(engine, names, every, filters, list(Status)), operate, as_json):
            sys.exit(Exit.FAILED)


def _parse_age(context: click.Context, parameter: click.Parameter, given: str) -> float | None:
    if not given.strip()[-1:].isalpha() and given.strip("0. "):
        raise click.BadParameter(
            f"{given!r} isn't an age with a unit; write it like 90s, 15m, 12h or 30d"
        )
    return options.parse_seconds(context, parameter, given)


@click.command()
@click.option(
    "--older-than",
    required=True,
    metavar="DURATION",
    callback=_parse_age,
    help="How long ago they must have ended, such as 12h or 30d.",
)
@options.status
@options.machine
@options.error
@options.filters
@options.dry_run
@options.db
@options.as_json
def prune(
    older_than: float,
    dry_run: bool,
    db: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """Remove ended executions for good. Running ones, stores and agents' memory stay.

    It works in batches, and is safe to interrupt.
    """
    require_sql(db, "prune")
    with opening.existing(db) as engine:
        number = engine.prune(older_than, dry_run=dry_run, **filters)
    if as_json:
        terminal.out_json({"executions": number, "dry_run": dry_run})
    else:
        terminal.out(f"{'Would remove' if dry_run else 'Removed'} {count(number, 'execution')}.")
