"""What a run is doing, on stderr, read from its history as that is committed."""

import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Self

from statemachine.api.emitted import Emitted, EmittedDiscarded
from statemachine.api.engine import Engine
from statemachine.api.execution import Execution, HistoryEvent
from statemachine.api.family import MapCounts, waits_for_children
from statemachine.api.following import Followed, entry_of
from statemachine.api.inspection import Inspection
from statemachine.api.listed_family import family_of
from statemachine.api.process import Process
from statemachine.api.workers import shortages
from statemachine.cli.output import model_loops, relatives, status_report, terminal
from statemachine.cli.output.bars import Bar, Tally
from statemachine.cli.output.streamed_text import StreamedText, text_of
from statemachine.definition.resources import MODEL_LOOP
from statemachine.errors import ExecutionNotFound, StateMachineError
from statemachine.interpreter.history import Entry, place_of
from statemachine.interpreter.state import Cursor, ExecutionState

if TYPE_CHECKING:
    from statemachine.cli.output.live import LiveArea

# After this many lines of one kind for a state, as in a loop or a Map, it gets one a second.
_FREE_LINES = 20
_MOST_ACTIVE = 8
_REDRAW_SECONDS = 0.2  # while events keep coming; and between two looks at the children
_BAR_LINE_SECONDS = 2  # between a bar's lines, where it can't be redrawn
_SHORTAGE_SECONDS = 2
_PAUSE_SECONDS = 0.05


class Progress:
    """Shows the events after `seen` for as long as the block lasts. It can't fail the run."""

    def __init__(self, engine: Engine, name: str, seen: int, opening: str) -> None:
        self._engine, self._name, self._seen, self._opening = engine, name, seen, opening
        self._done = threading.Event()
        self._text = StreamedText(partial(terminal.note, end_line=False), _heading)
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._state: ExecutionState | None = None
        self._entered_at: dict[tuple[int, ...], float] = {}
        self._steps = model_loops.StepLines()
        self._totals: dict[int, str] = {}  # by cursor, of a model loop whose state is about to end
        self._counts: Counter[tuple[str, str]] = Counter()
        self._shown_at: dict[tuple[str, str], float] = {}
        self._announced: set[tuple[object, ...]] = set()
        self._execution: Execution | None = None
        self._awaited: relatives.Awaited = {}
        self._bars: dict[tuple[object, ...], Bar] = {}
        self._bar_lines: dict[tuple[object, ...], tuple[float, Tally]] = {}  # the last, and when
        self._stuck: set[str] = set()  # the definitions of descendants that have been reported
        self._children_read_at = 0.0
        self._drawn_at = self._shortages_read_at = time.monotonic()
        self._live: LiveArea | None = None
        self._wants_live = sys.stderr is not None and sys.stderr.isatty()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._text.close()
        if self._live:
            self._live.close()

    def _follow(self) -> None:
        with suppress(StateMachineError):  # the run itself reports a database's trouble
            if (execution := self._once_stored()) is None:
                return
            self._execution = execution
            if self._opening:
                terminal.note(self._opening)
            if execution.waiting_on == "agent":
                terminal.note(self._behind(execution))
            follower = Process(self._engine).follower_after(execution, self._seen)
            self._state = follower.state
            for cursor in self._state.cursors.values():
                if cursor.entered_at is not None:
                    self._entered_at[*place_of(cursor)] = cursor.entered_at
            while True:
                is_last = self._done.is_set()
                for item in follower.read():
                    self._on_item(item)
                    if time.monotonic() > self._drawn_at + _REDRAW_SECONDS:
                        self._draw(is_pause=False)
                if is_last:
                    return
                self._draw(is_pause=True)
                self._done.wait(_PAUSE_SECONDS)

    def _behind(self, execution: Execution) -> str:
        running = self._engine.list(agent=execution.agent, status="RUNNING", limit=1000)
        current = [other for other in running if other.waiting_on != "agent"]
        text = f"Waiting for its turn as the agent {execution.agent}"
        text += "".join(f", behind {other.name}" for other in current)
        for other in current:
            # What this process can run, it runs itself on the way.
            lacking = Process(self._engine).lacking_tasks(Inspection(other).machine)
            shortage = shortages(self._engine, [other]).get(other.name)
            if shortage and (shortage.features or (lacking and shortage.apart)):
                text += f", which can't go on: {shortage.problem}; {shortage.remedy}"
            elif shortage and lacking:
                text += f", which needs a worker with the tasks {', '.join(lacking)}"
        return terminal.line(text)

    def _once_stored(self) -> Execution | None:
        while True:
            last = self._done.is_set()
            with suppress(ExecutionNotFound):
                return self._engine.get(self._name)
            if last:
                return None
            self._done.wait(0.01)

    def _on_item(self, item: Followed) -> None:
        if isinstance(item, Emitted) and text_of(item) is not None:
            if self._live:  # it would draw over a line that is yet to be ended
                self._live.close()
                self._live = None
            self._text.add(item)
            return
        self._text.close()
        if isinstance(item, HistoryEvent):
            self._on_entry(entry_of(item))
        elif isinstance(item, EmittedDiscarded):
            remark = "disregard what it emitted before"
            self._say("again", "yellow", item.state_name, item.place, remark)
        else:
            self._say("emit", "cyan", item.state_name, item.place, terminal.brief(item.data))

    def _on_entry(self, entry: Entry) -> None:
        kind, name, details = entry.type, entry.state_name, entry.details
        place = details.get("place", [])
        if kind.endswith("StateEntered"):
            self._entered_at[*place] = entry.time
        step_line = self._steps.read(entry) if "turn" in details else None
        if name is None:
            return
        if step_line:
            self._say(step_line.word, step_line.colour, name, place, step_line.remark)
        elif "turn" in details and "child" not in details:
            return
        elif kind == "TaskSucceeded" and details["resource"] == MODEL_LOOP and self._state:
            if loop := self._state.cursors[entry.cursor_id].loop:
                self._totals[entry.cursor_id] = f", {model_loops.totals(loop.turns, loop.usage)}"
        elif kind.endswith("StateExited"):
            totals = self._totals.pop(entry.cursor_id, "")
            took = entry.time - self._entered_at.pop((*place,), entry.time)
            following = terminal.line(details["next"] or "")
            if "caught" in details:
                self._say("caught", "yellow", name, place, f"going to {following}")
            elif kind == "ChoiceStateExited":
                self._say("done", "green", name, place, f"chose {following}")
            else:
                timed = kind not in ("PassStateExited", "SucceedStateExited")
                self._say(
                    "done", "green", name, place, terminal.duration(took) + totals if timed else ""
                )
        elif "child" in details and not self._wants_live:
            step = f"{model_loops.label_of(entry)}: " if "turn" in details else ""
            remark = f"{step}waiting for the child {terminal.line(details['child'])}"
            self._say("...", "cyan", name, place, remark)
        elif kind == "TaskInterrupted":
            self._say("again", "yellow", name, place, "it was cut off, and is safe to repeat")
        elif kind == "FailStateEntered":
            self._say("failed", "red", name, place, "")
        elif "error" in details and kind != "MapIterationFailed":
            failure = terminal.failure(details["error"], details["cause"])
            self._say("failed", "red", name, place, terminal.line(failure, 160))

    def _say(
        self,
        word: str,
        colour: str,
        name: str,
        place: list[int],
        remark: str,
        *,
        is_rare: bool = False,
    ) -> None:
        key, now = (word, name), time.monotonic()
        self._counts[key] += not is_rare
        if self._counts[key] > _FREE_LINES and not is_rare:
            if now < self._shown_at[key] + 1:
                return
            remark = f"{remark} ({self._counts[key]:,} so far)".lstrip()
        self._shown_at[key] = now
        head = f"  {terminal.style(word.ljust(6), colour)} {status_report.place_label(name, place)}"
        terminal.note(f"{head}  {terminal.dim(remark)}" if remark else head)

    def _draw(self, *, is_pause: bool) -> None:
        if self._state is None or self._text.is_open:
            return
        self._drawn_at = time.monotonic()
        cursors = self._state.cursors.values()
        busy = (c for c in cursors if c.phase != "queued" and status_report.activity(c))
        active = list(islice(busy, _MOST_ACTIVE))
        self._read_children(self._state, active)
        self._bars = {key: self._bars.get(key) or Bar() for key in map(_key, active)}
        if self._wants_live:
            self._redraw(active)
            return
        self._write_bars(active)
        if not is_pause:
            return
        current = {_key(cursor): cursor for cursor in active}
        for key, cursor in current.items():
            is_told = cursor.phase == "fanned" or (cursor.call and cursor.call.kind == "child")
            if key not in self._announced and not is_told:
                place = place_of(cursor)
                self._say("...", "cyan", cursor.state, place, status_report.activity(cursor) or "")
        self._announced = set(current)

    def _read_children(self, state: ExecutionState, active: list[Cursor]) -> None:
        """What they do leaves no trace in this execution's history."""
        execution, now = self._execution, time.monotonic()
        if execution is None or not any(map(waits_for_children, active)):
            self._awaited = {}
            return
        family = family_of(self._engine)
        if now > self._children_read_at + _REDRAW_SECONDS:
            self._children_read_at = now
            self._awaited = relatives.awaited_by(
                family, execution, state.origin, active, exact=False
            )
        if now > self._shortages_read_at + _SHORTAGE_SECONDS:
            self._shortages_read_at, process = now, Process(self._engine)
            for child in family.unclaimed(execution):
                lacking = process.lacking_tasks(Inspection(child).machine)
                if lacking and child.definition_hash not in self._stuck:
                    self._stuck.add(child.definition_hash)
                    text = f"The child {child.name} is left to a worker with the tasks "
                    terminal.note(terminal.line(text + ", ".join(lacking)))

    def _tally(self, cursor: Cursor) -> Tally | None:
        if cursor.phase == "fanned" and cursor.fan and cursor.fan.items is not None:
            return Tally.of_fan(cursor.fan)
        counts = self._awaited.get(cursor.id) if waits_for_children(cursor) else None
        return Tally.of_children(counts) if isinstance(counts, MapCounts) else None

    def _redraw(self, active: list[Cursor]) -> None:
        if self._live is None:
            if not active:
                return
            from statemachine.cli.output.live import LiveArea

            self._live = LiveArea()
        remarks = []
        for cursor in active:
            if tally := self._tally(cursor):
                remark = self._bars[_key(cursor)].line(tally, self._drawn_at, self._live.bar_look)
            else:
                child = self._awaited.get(cursor.id) if waits_for_children(cursor) else None
                remark = status_report.activity(cursor, child) or ""
                since = cursor.entered_at or self._steps.began_at.get(cursor.id)
                if cursor.phase in ("running", "fanned") and since:
                    remark += f", {terminal.duration(time.time() - since)}"
            remarks.append((status_report.label(cursor), remark))
        self._live.show(remarks)

    def _write_bars(self, active: list[Cursor]) -> None:
        """A quick Map gets none, unless it has children: nothing else would tell of those."""
        now, earlier, self._bar_lines = self._drawn_at, self._bar_lines, {}
        for cursor in active:
            if (tally := self._tally(cursor)) is None:
                continue
            key = _key(cursor)
            line = self._bars[key].line(tally, now)
            at, shown = earlier.get(key, (now, tally))
            is_first = key not in earlier and waits_for_children(cursor)
            if is_first or (tally != shown and now > at + _BAR_LINE_SECONDS):
                at, shown = now, tally
                self._say("...", "cyan", cursor.state, place_of(cursor), line, is_rare=not is_first)
            self._bar_lines[key] = at, shown


def _heading(piece: Emitted) -> str:
    label = status_report.place_label(piece.state_name, piece.place)
    return f"  {terminal.style('text  ', 'cyan')} {label}"


def _key(cursor: Cursor) -> tuple[object, ...]:
    return cursor.id, cursor.state, cursor.entered_at, cursor.phase, cursor.retries
