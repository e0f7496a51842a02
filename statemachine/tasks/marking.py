"""`@task` and `@tool` mark a function as something that a definition's Resource can name.

They register nothing. The mark is an attribute of the function, which an engine reads when it is
given that function or its module.
"""

import functools
import inspect
import re
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar, overload

from statemachine.errors import InvalidArgument
from statemachine.jsontext import Json
from statemachine.tasks.context import Context

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__statemachine_task__"
RESERVED_PREFIXES = ("event:", "activity:", "memory:", "store:", "template:", "execution:")
_ANYTHING = ("Any", "typing.Any", "object", str(object))


class ToolDescription(NamedTuple):
    """What a model is told of a task that it may call."""

    resource: str
    description: str
    parameters: Json  # the JSON Schema of its payload


class Family(Hashable, Protocol):
    """Tasks that are made as they are asked for, among the names with certain prefixes."""

    def prefixes(self) -> list[str]:
        """Only a name that begins with one of these may be a member's."""

    def names(self) -> list[str]:
        """Its members, as `resources.is_offered` reads them."""

    def member(self, resource: str) -> Callable[..., Any] | None:
        """The marked function for this name. It uses no network, since a worker's turn calls it."""

    def why_not(self, resource: str) -> str | None:
        """For a name that one might take for a member's, whatever its prefix."""

    async def describe(self, entry: str) -> list[ToolDescription]:
        """One member, or all of them for `PREFIX:*`. Raises `TaskError`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Mark:
    """A task's name, and what it promises about being run again after a crash."""

    name: str
    idempotent: bool = False
    transactional: bool = False
    # Says whether a call with this payload is idempotent, as an HTTP GET is and a POST isn't.
    idempotent_for: Callable[[Json], bool] | None = None
    # Only a tool has this: the local names that its annotations may use, besides its module's.
    tool_scope: Mapping[str, Any] | None = None
    family: Family | None = None
    # An engine that has it serves `definition.aws_children.SERVED` itself, by starting children.
    starts_children: bool = False
    reaches_aws: bool = False  # with its session's credentials, whatever role a state names
    takes_map_run: bool = False  # as a ResultWriter, its payload keeps `resources.MAP_RUN`


@overload
def task(name: F, /) -> F: ...
@overload
def task(
    name: str | None = None, *, idempotent: bool = False, transactional: bool = False
) -> Callable[[F], F]: ...
def task(name: Any = None, *, idempotent: bool = False, transactional: bool = False) -> Any:
    """Mark `function(payload)` or `function(payload, ctx)` as a task. It stays callable.

    An `idempotent` task runs again after a crash. A `transactional` one writes through
    `ctx.connection`, and those writes commit with its step or not at all. One named `PREFIX:*`
    serves every Resource with that prefix, which it finds in `ctx.resource`.
    """
    return _marker(name, idempotent, transactional, is_tool=False)


@overload
def tool(name: F, /) -> F: ...
@overload
def tool(
    name: str | None = None, *, idempotent: bool = False, transactional: bool = False
) -> Callable[[F], F]: ...
def tool(name: Any = None, *, idempotent: bool = False, transactional: bool = False) -> Any:
    """Mark a function as a typed task, which a model can call too. It stays callable.

    The payload's members are checked against its parameters and passed by name, and a parameter
    annotated `Context` gets `ctx`. Its result is turned into JSON. The options are `task`'s.
    """
    return _marker(name, idempotent, transactional, is_tool=True)


def _marker(name: Any, idempotent: bool, transactional: bool, *, is_tool: bool) -> Any:
    def mark(function: F) -> F:
        chosen = name if isinstance(name, str) else getattr(function, "__name__", "")
        _check_name(chosen)
        if transactional and inspect.iscoroutinefunction(function):
            raise InvalidArgument(f"transactional task {chosen!r} is an async def; make it a def")
        if not is_tool and (parameter := _mistaken_for_context(function)):
            warnings.warn(
                f"task {chosen!r} is called with (payload, ctx), but its second parameter is "
                f"`{parameter}`; annotate that Context, or use @tool to get the payload's "
                "members by name",
                stacklevel=4 if callable(name) else 2,
            )
        marked: F = _markable(function)
        its = Mark(
            name=chosen,
            idempotent=idempotent,
            transactional=transactional,
            tool_scope=_enclosing_names(function) if is_tool else None,
        )
        setattr(marked, MARK, its)
        return marked

    if callable(name):
        return mark(name)
    if not isinstance(name, str | None):
        raise InvalidArgument(f"a task's name is a string, not {name!r}")
    return mark


def written_function(function: Callable[..., Any]) -> Any:
    """What is behind any decorators and partials. Of a callable object, it is the method."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return written_function(function.func)
    return function if inspect.isroutine(function) else type(function).__call__


def docstring_of(function: Callable[..., Any]) -> str:
    own = function.__doc__ if function.__doc__ != functools.partial.__doc__ else None
    return inspect.cleandoc(own or written_function(function).__doc__ or "")


def is_own_parameter(second: inspect.Parameter) -> bool:
    """A second parameter with a default is the function's own, unless named ctx or context."""
    return second.default is not second.empty and second.name not in ("ctx", "context")


def _mistaken_for_context(function: Callable[..., Any]) -> inspect.Parameter | None:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError, NameError):  # an engine will say what is wrong with it
        return None
    if parameters and parameters[0].name in ("self", "cls"):
        del parameters[0]
    if len(parameters) < 2 or is_own_parameter(second := parameters[1]):
        return None
    if second.annotation is second.empty or second.kind > second.POSITIONAL_OR_KEYWORD:
        return None
    # It goes by the annotation's text, since the names in that may not be defined yet.
    text, module = str(second.annotation), getattr(written_function(function), "__globals__", {})
    is_context = any(w == "Context" or module.get(w) is Context for w in re.findall(r"\w+", text))
    return None if is_context or text in _ANYTHING else second


def _enclosing_names(function: Callable[..., Any]) -> dict[str, Any]:
    """What its annotations, if they are text, name in the functions and classes around it."""
    written = written_function(function)
    words = set(re.findall(r"\w+", str(getattr(written, "__annotations__", ""))))
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if written.__qualname__.startswith(f"{frame.f_code.co_qualname}."):
            found = {word: frame.f_locals[word] for word in words & {*frame.f_locals}} | found
    return found


def _markable(function: F) -> Any:
    """The function itself, or a wrapper if it isn't a plain function or is already marked.

    A bound method can't take an attribute, and one function may be a task under several names.
    """
    if inspect.isfunction(function) and not hasattr(function, MARK):
        return function
    return functools.update_wrapper(functools.partial(function), function, updated=())


def _check_name(name: str) -> None:
    if not name or name == "<lambda>":
        raise InvalidArgument('this task has no name; give it one, as in task("name")(function)')
    if name == "approval" or name.startswith(RESERVED_PREFIXES):
        raise InvalidArgument(
            f"the task name {name!r} is reserved, as are 'approval' and all names that start with "
            f"{', '.join(RESERVED_PREFIXES)}; choose another"
        )
    if name.endswith(".waitForTaskToken"):
        raise InvalidArgument(
            f"name the task {name.removesuffix('.waitForTaskToken')!r}: "
            "only the definition's Resource ends in .waitForTaskToken"
        )
