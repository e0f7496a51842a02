"""`history` and `follow`."""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice

import click

from statemachine.api import following
from statemachine.api.emitted import Emitted, EmittedDiscarded
from statemachine.api.execution import HistoryEvent, moment
from statemachine.api.family import MAP_RESOURCE
from statemachine.api.inspection import Inspection
from statemachine.cli import opening, options
from statemachine.cli.output import model_loops, terminal
from statemachine.cli.output.status_report import place_label
from statemachine.cli.output.streamed_text import StreamedText, text_of
from statemachine.cli.output.terminal import Exit
from statemachine.interpreter.history import Entry
from statemachine.interpreter.memory import Change
from statemachine.interpreter.state import Status
from statemachine.jsontext import Json

_PAGE = 1000  # events that are aligned and written together, so that a long history streams
_BRIEF = 72


@click.command()
@click.argument("name")
@click.option("--full", is_flag=True, help="Show whole values, and tracebacks.")
@options.db
@options.as_json
def history(name: str, full: bool, db: str | None, as_json: bool) -> None:
    """Show the events of the execution NAME, and what each step changed in memory and stores."""
    with opening.existing(db) as engine:
        execution = opening.find(engine, name)
        entries = map(_without_items, Inspection(execution).entries())
        if as_json:
            _write_json(entries)
            return
        header: tuple[str, ...] = ("ID", "TIME", "EVENT", "STATE", "DETAILS")
        width, day = 2**62 if full else _BRIEF, [""]
        while page := list(islice(entries, _PAGE)):
            rows = [row for entry in page for row in _rows(entry, width, full, day)]
            terminal.out(terminal.table(rows, header))
            header = ()
    if execution.mode == "EXPRESS":
        terminal.note("An Express run keeps only its start and its end.")


@click.command()
@click.argument("name")
@click.option("--after", metavar="POSITION", help="Go on after this position, which --json gives.")
@options.db
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def follow(name: str, after: str | None, db: str | None, as_json: bool) -> None:
    """Show the events of the execution NAME, and what its tasks emit, as they come.

    It runs nothing itself. It ends when `run` would, and with the same exit code.
    """
    with opening.existing(db) as engine:
        opening.find(engine, name)
        items = engine.follow(name, after=after)
        if as_json:
            for item in items:
                terminal.out(terminal.json_text(following.as_json(item)))
        else:
            _write_followed(items)
        execution = engine.get(name)
    if execution.status is Status.RUNNING:
        terminal.note(f"It is waiting on its {execution.waiting_on or 'worker'}.")
        sys.exit(Exit.WAITING)
    sys.exit(Exit.DONE if execution.status is Status.SUCCEEDED else Exit.FAILED)


def _write_followed(items: Iterator[following.Followed]) -> None:
    def line(id_: str, time: str, kind: str, state: str, details: str) -> str:
        padding = " " * (20 - len(click.unstyle(kind)))
        parts = (id_.ljust(4), time or " " * 12, kind + padding, state, details)
        return "  ".join(filter(None, parts)).rstrip()

    def line_of(item: Emitted | EmittedDiscarded, details: str = "") -> str:
        return line("", "", item.type, place_label(item.state_name, item.place), details)

    text, day = StreamedText(partial(terminal.out, end_line=False), line_of), [""]
    try:
        for item in items:
            if isinstance(item, Emitted) and text_of(item) is not None:
                text.add(item)
                continue
            text.close()
            if isinstance(item, HistoryEvent):
                for row in _rows(_without_items(following.entry_of(item)), _BRIEF, False, day):
                    terminal.out(line(*row))
            elif isinstance(item, Emitted):
                terminal.out(line_of(item, terminal.brief(item.data, _BRIEF)))
            else:
                terminal.out(line_of(item, "disregard what it emitted: it is starting again"))
    finally:
        text.close()


def _without_items(entry: Entry) -> Entry:
    """A Map with children is scheduled with all its items, which are its children's inputs."""
    if entry.details.get("resource") != MAP_RESOURCE or "payload" not in entry.details:
        return entry
    details = {name: value for name, value in entry.details.items() if name != "payload"}
    return entry._replace(details=details | {"length": len(entry.details["payload"]["Items"])})


def _write_json(entries: Iterator[Entry]) -> None:
    """An array with an event a line, written as it is read."""
    pending = "["
    for entry in entries:
        terminal.out(pending if pending == "[" else f"{pending},")
        pending = terminal.json_text(
            {
                "id": entry.id,
                "type": entry.type,
                "timestamp": terminal.iso_time(moment(entry.time)),
                "state_name": entry.state_name,
                "details": HistoryEvent(entry).details,
            }
        )
    terminal.out(f"{pending}\n]")


def _rows(entry: Entry, width: int, full: bool, day: list[str]) -> Iterator[tuple[str, ...]]:
    """`day` holds the date that was last shown."""
    details = entry.details
    date, _, time = terminal.local_time(entry.time).partition(" ")
    if date != day[0]:
        day[0] = date
        yield "", terminal.dim(date), "", "", ""
    failed = entry.type.endswith(("Failed", "TimedOut", "Aborted", "Interrupted"))
    summary = model_loops.summary(entry, width, full) or _summary(entry, width, full)
    if "turn" in details:
        summary = ": ".join(filter(None, (model_loops.label_of(entry), summary)))
    yield (
        str(entry.id),
        terminal.dim(f"{time}.{round(entry.time * 1000) % 1000:03}"),
        terminal.style(entry.type, "red") if failed else entry.type,
        place_label(entry.state_name or "", details.get("place", [])),
        summary,
    )
    changes = [f"memory: {_change(change, width)}" for change in details.get("memory", ())]
    for name, value in details.get("assigned", {}).items():
        changes.append(f"${terminal.line(name)} = {terminal.brief(value, width)}")
    if "evicted" in details:
        changes.append(f"evicted from the store: {terminal.brief(details['evicted'], width)}")
    for change in changes:
        yield "", "", "", "", terminal.style(change, "cyan")
    for line in details.get("traceback", "").splitlines() if full else ():
        yield "", "", "", "", terminal.line(line)


def _summary(entry: Entry, width: int, full: bool) -> str:
    details, kind = entry.details, entry.type
    if "error" in details:
        return terminal.line(terminal.failure(details["error"], details.get("cause")), width)
    if kind.endswith("StateExited"):
        way = "" if details["next"] is None else f"to {terminal.line(details['next'])}"
        if "caught" in details:
            way = f"caught, {way}"
        return f"{way} {terminal.brief(details['output'], width)}".lstrip() if full else way
    if "child" in details:
        return f"child {terminal.line(details['child'])}"
    if kind.endswith("Scheduled"):
        attempt = f" (attempt {details['attempt']})" if details["attempt"] > 1 else ""
        if "length" in details:
            length = details["length"]
            return f"{length:,} {'child' if length == 1 else 'children'}{attempt}"
        payload = terminal.brief(details["payload"], width)
        return f"{terminal.line(details['resource'])}{attempt} {payload}"
    if kind == "ExecutionUpgraded":
        return f"from {details['from'][:12]} to {details['to'][:12]}"
    if "length" in details:
        return f"{details['length']:,} {'items' if kind == 'MapStateStarted' else 'branches'}"
    if "forked_from" in details:
        source = f"{terminal.line(details['forked_from'], width)} at event {details['forked_at']}"
        return f"forked from {source} {terminal.brief(details['input'], width)}"
    if "input" in details and (full or kind == "ExecutionStarted"):
        return terminal.brief(details["input"], width)
    if "output" in details:
        if details.get("resource") == MAP_RESOURCE:  # each child has its own
            width = min(width, _BRIEF)
        return terminal.brief(details["output"], width)
    return terminal.line(details.get("worker") or "", width)


def _change(change: Change, width: int) -> str:
    def gained(items: Json, dropped: int) -> str:
        return f"+= {terminal.brief(items, width)}" + (f", {dropped:,} oldest out" * bool(dropped))

    kind, field, *arguments = change
    field = terminal.line(field)
    if kind == "set":
        return f"{field} = {terminal.brief(arguments[0], width)}"
    if kind == "delete":
        return f"{field} forgotten"
    if kind == "append":
        return f"{field} {gained(*arguments)}"
    if kind == "merge":
        members, deleted = arguments
        # A key that is written again is first deleted, to make it the newest.
        gone = [key for key in deleted if key not in members]
        parts = [f"+= {terminal.brief(members, width)}"] if members else []
        parts += [f"lost {terminal.brief(gone, width)}"] if gone else []
        return f"{field} {', '.join(parts)}"
    groups = arguments[0].items()
    return "; ".join(f"{field}.{terminal.line(group)} {gained(*how)}" for group, how in groups)
