"""Running statements on the driver's own cursor, since SQLAlchemy often costs more than they do.

A statement object that keeps being run is compiled once, by SQLAlchemy, and from then on only its
parameters are arranged. So one that matters for speed is a constant with bound parameters, and one
that is built anew each time simply takes the usual way.

Parameters reach the driver as they are. That is right while our columns hold only text, numbers and
booleans, and have no defaults in Python.
"""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.sql.compiler import ExpandedState

_RUNS_BEFORE_COMPILING = 2
_MOST_COMPILED = 500
_MOST_ITEMS_REMEMBERED = 32  # in the lists of a statement whose text is kept


def are_statements_observed(source: sa.Connection | sa.Engine) -> bool:
    """Whether a listener, on it or on every engine, would miss what goes to the driver."""
    events: Any = source.dispatch
    return bool(
        events.before_cursor_execute
        or events.after_cursor_execute
        or source.dialect.dispatch.handle_error
    )


def are_commits_observed(engine: sa.Engine) -> bool:
    events: Any = engine.dispatch
    return bool(events.begin or events.commit)


class Compiled:
    """A statement, for one set of parameters' names."""

    def __init__(self, statement: Any, names: Sequence[str], dialect: sa.Dialect) -> None:
        compiled = self._compiled = statement.compile(dialect=dialect, column_keys=list(names))
        # It raises if a parameter is missing.
        self._built_in = compiled.construct_params(dict.fromkeys(names))
        self._text, self._order = compiled.string, compiled.positiontup
        for name, bound in compiled.binds.items():
            # psycopg takes this to mean binary, which spares it escaping each quote in Python.
            if isinstance(bound.type, sa.ARRAY) and isinstance(bound.type.item_type, sa.Text):
                self._text = self._text.replace(f"%({name})s", f"%({name})b")
        assert not compiled.literal_execute_params  # whose values would be part of the text
        self._lists = [compiled.bind_names[bound] for bound in compiled.post_compile_params]
        self._expansions: dict[tuple[int, ...], ExpandedState] = {}  # by the lists' lengths
        self._types = [column.type for column in getattr(statement, "exported_columns", ())]
        self._dialect = dialect
        self._make_row: Callable[[Any], Any] | None = None

    def run(self, driver: Any, parameters: Mapping[str, Any]) -> Any:
        """Gives the cursor."""
        if not self._lists:
            return driver.execute(self._text, self._arranged(parameters))
        values = self._built_in | parameters
        expanded = self._expanded(tuple(len(values[name]) for name in self._lists))
        for name, names in expanded.parameter_expansion.items():
            values.update(zip(names, values.pop(name), strict=True))
        order = expanded.positiontup
        given = values if order is None else [values[name] for name in order]
        return driver.execute(expanded.statement, given)

    def _expanded(self, lengths: tuple[int, ...]) -> ExpandedState:
        """With a parameter for each item of its `IN` lists, but no values."""
        if (expanded := self._expansions.get(lengths)) is None:
            lists = {name: [None] * n for name, n in zip(self._lists, lengths, strict=True)}
            expanded = self._compiled.construct_expanded_state(self._built_in | lists)
            if sum(lengths) <= _MOST_ITEMS_REMEMBERED:
                self._expansions[lengths] = expanded
        return expanded

    def run_many(self, driver: Any, rows: Sequence[Mapping[str, Any]]) -> Any:
        return driver.executemany(self._text, map(self._arranged, rows))

    def _arranged(self, parameters: Mapping[str, Any]) -> Any:
        values = self._built_in | parameters
        return values if self._order is None else tuple(map(values.__getitem__, self._order))

    def rows(self, cursor: Any) -> list[Any]:
        """Like SQLAlchemy's, they are tuples that also have their columns as attributes."""
        if not (found := cursor.fetchall()):
            return []
        if self._make_row is None:
            self._make_row = self._row_maker(cursor.description)
        return list(map(self._make_row, found))

    def _row_maker(self, columns: Sequence[Any]) -> Callable[[Any], Any]:
        kind = namedtuple("Row", [column[0] for column in columns], rename=True)  # type: ignore[misc]
        make, dialect = partial(tuple.__new__, kind), self._dialect
        conversions = [  # as of SQLite's 0 and 1 to booleans
            (place, convert)
            for place, (type_, column) in enumerate(zip(self._types, columns, strict=False))
            if (convert := type_.dialect_impl(dialect).result_processor(dialect, column[1]))
        ]

        def make_converted(row: Any) -> Any:
            values = list(row)
            for place, convert in conversions:
                values[place] = convert(values[place])
            return make(values)

        return make_converted if conversions else make


class Statements:
    """Those that one database has compiled. Threads that race here at worst compile one twice."""

    def __init__(self, dialect: sa.Dialect) -> None:
        self._dialect = dialect
        self._runs: WeakKeyDictionary[sa.Executable, int] = WeakKeyDictionary()
        self._compiled: dict[tuple[Any, ...], Compiled] = {}

    def find(self, statement: sa.Executable, parameters: Mapping[str, Any]) -> Compiled | None:
        """None until the statement has been run often enough."""
        key = (statement, *parameters)
        if (compiled := self._compiled.get(key)) is not None:
            return compiled
        runs = self._runs[statement] = self._runs.get(statement, 0) + 1
        if runs <= _RUNS_BEFORE_COMPILING:
            return None
        if len(self._compiled) >= _MOST_COMPILED:
            self._compiled.clear()
        compiled = self._compiled[key] = Compiled(statement, [*parameters], self._dialect)
        return compiled
