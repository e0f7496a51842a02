"""The tasks that one engine was given, by name, and the errors for a name that it lacks."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from statemachine import jsontext
from statemachine.definition.aws_children import SERVED
from statemachine.definition.model import TOOL_PREFIX
from statemachine.definition.resources import (
    ANY_NAME,
    AWS_RESOURCE,
    MODEL_LOOP,
    MODEL_REQUEST,
    OWN_MODEL_LOOP,
    KnownTasks,
)
from statemachine.errors import (
    InvalidArgument,
    MissingExtra,
    TaskError,
    UnknownResource,
    did_you_mean,
)
from statemachine.interpreter.features import FEATURE_PREFIX, FEATURES, means_own_loop
from statemachine.jsontext import Json
from statemachine.tasks.loop_opening import Surroundings, open_loop
from statemachine.tasks.marking import MARK, Family, Mark, docstring_of, is_own_parameter
from statemachine.tasks.marking import ToolDescription as ToolDescription

if TYPE_CHECKING:
    from statemachine.tasks.typed import TypedCall

LIQUID = "template:liquid"
SHIPPED_FACTORIES = {
    "http:request": "http",
    MODEL_REQUEST: "llm",
    MODEL_LOOP: "llm",
    "file:read": "file",
}

TaskSource = Callable[..., Any] | ModuleType


@dataclass(frozen=True, slots=True)
class Registered:
    """A marked function, and how to call it."""

    function: Callable[..., Any]
    mark: Mark
    arity: int  # how many it takes of the arguments (payload, ctx)
    is_async: bool
    typed: "TypedCall | None" = None  # of a tool
    opens_loop: bool = False  # it is the shipped `llm:agent`, and takes `Surroundings` for ctx

    def call(self, *arguments: Any) -> Any:
        """Its result, or its coroutine."""
        return (self.typed or self.function)(*arguments)

    def to_json(self, result: object) -> object:
        """Raises `NotJson`. Only a tool's result is converted."""
        if self.typed is None:
            return result
        from statemachine.tasks.typed import to_json

        return to_json(result)

    def described(self) -> ToolDescription:
        if typed := self.typed:
            return ToolDescription(self.mark.name, typed.description, jsontext.copy(typed.schema))
        return ToolDescription(self.mark.name, docstring_of(self.function), {"type": "object"})

    def rerun(self, payload: Json) -> str | None:
        """Why a call with this payload may be made again after a crash, or None if it may not."""
        mark = self.mark
        if mark.transactional:
            return "transactional"
        repeatable = mark.idempotent or (mark.idempotent_for and mark.idempotent_for(payload))
        return "idempotent" if repeatable else None


def _mark_of(value: object) -> Mark | None:
    # A module may hold proxy objects that do work or raise when any attribute is read, so the
    # mark is looked up without running their code.
    mark = inspect.getattr_static(
        getattr(value, "__func__", value) if inspect.ismethod(value) else value, MARK, None
    )
    return mark if isinstance(mark, Mark) else None


@cache
def _has_liquid() -> bool:
    return find_spec("liquid") is not None


def _arity(function: Callable[..., Any], name: str) -> int:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    if parameters and parameters[0].name == "ctx":
        raise InvalidArgument(f"task {name!r} takes {signature}, but (payload, ctx) is the order")
    has_own_second = len(parameters) > 1 and is_own_parameter(parameters[1])
    for count in (1,) if has_own_second else (2, 1, 0):
        try:
            signature.bind(*[None] * count)
        except TypeError:
            continue
        return count
    raise InvalidArgument(
        f"task {name!r} takes {signature}; a task takes (payload) or (payload, ctx), "
        "and a @tool takes the payload's members"
    )


def _registered(function: Callable[..., Any], mark: Mark) -> Registered:
    is_async = inspect.iscoroutinefunction(function)
    if mark.tool_scope is None:
        return Registered(function, mark, _arity(function, mark.name), is_async)
    from statemachine.tasks.typed import TypedCall

    typed = TypedCall(function, mark.name, mark.tool_scope)
    return Registered(function, mark, 2 if typed.contexts else 1, is_async, typed)


def _member(family: Family, resource: str) -> Registered | None:
    function = family.member(resource)
    return None if function is None else _registered(function, getattr(function, MARK))


class Registry:
    def __init__(self, sources: Iterable[TaskSource] | TaskSource) -> None:
        self.tasks: dict[str, Registered] = {}  # by exact name
        self.sources: dict[str, object] = {}  # those and the families, by their marks' names
        self._families: dict[str, Family] = {}  # by prefix
        self._prefixed: dict[str, Registered] = {}  # each `@task("PREFIX:*")`, by prefix
        self.starts_children = False  # it has `aws()`
        self._member = lru_cache(maxsize=1024)(_member)
        if isinstance(sources, Mapping):
            raise InvalidArgument(
                'tasks is a mapping; give a list of functions, and name one with @task("name")'
            )
        several = isinstance(sources, Iterable) and not isinstance(sources, str)
        for source in cast("Iterable[TaskSource]", sources if several else [sources]):
            if not isinstance(source, ModuleType):
                self._add(source)
                continue
            marked = [value for value in vars(source).values() if _mark_of(value)]
            if not marked:
                raise InvalidArgument(
                    f"module {source.__name__!r} has no function marked @task or @tool, "
                    "and assigns no shipped task to a name, as `model = llm()` does"
                )
            for function in marked:
                self._add(function)
        # With `llm()`, the shipped loop is an exact name, which wins over a task named `llm:*`.
        self.has_own_loop = MODEL_LOOP in self.tasks or (
            MODEL_REQUEST not in self.tasks and self.find(MODEL_LOOP) is not None
        )
        if not self.has_own_loop and self.find(MODEL_REQUEST) is not None:
            mark = Mark(name=MODEL_LOOP, idempotent=True, transactional=False)
            self.tasks[MODEL_LOOP] = Registered(self._open_loop, mark, 2, True, opens_loop=True)

    async def _open_loop(self, payload: Json, surroundings: Surroundings) -> Json:
        return await open_loop(payload, surroundings, self.tasks.__contains__, self.describe)

    def _add(self, function: Callable[..., Any]) -> None:
        mark = _mark_of(function)
        if mark is None:
            name = getattr(function, "__name__", None)
            is_factory = name in ("aws", *SHIPPED_FACTORIES.values())
            advice = f"call it, as in {name}()" if is_factory else "mark it @task"
            if name == "mcp":
                advice = "call it, as in mcp('name', command=[...])"
            raise InvalidArgument(
                f"{name or function!r} isn't a task; {advice}, or give a module of tasks"
            )
        if self.sources.setdefault(mark.name, function) != function:
            how = "" if mark.family else ' with @task("other-name")'
            raise InvalidArgument(f"two tasks are named {mark.name!r}; rename one{how}")
        self.starts_children |= mark.starts_children
        if mark.family:
            self._families |= dict.fromkeys(mark.family.prefixes(), mark.family)
        else:
            self.tasks[mark.name] = registered = _registered(function, mark)
            if mark.name.endswith(f":{ANY_NAME}"):
                self._prefixed[mark.name.removesuffix(ANY_NAME)] = registered

    def names(self) -> list[str]:
        """What it offers, as `resources.is_offered` reads it."""
        families = set(self._families.values())
        return sorted({*self.tasks, *(name for family in families for name in family.names())})

    def offered(self) -> list[str]:
        """Its names, with what other processes must know besides to tell what it can run."""
        return [*self.names(), *([OWN_MODEL_LOOP] if self.has_own_loop else [])]

    def known(self) -> KnownTasks:
        """For checking a definition, where what the worker itself serves counts as a task."""
        served = SERVED if self.starts_children else ()
        names = [*self.offered(), *sorted(served)]
        return KnownTasks(names, lambda name: None if name in served else self.why_refused(name))

    def why_refused(self, resource: str) -> str | None:
        """For one that it lacks, and that a family might have been expected to serve."""
        if self.find(resource) is not None:
            return None
        return next(filter(None, (its.why_not(resource) for its in self._families.values())), None)

    def find(self, resource: str) -> Registered | None:
        """The task of exactly this name, or else the one of the longest prefix."""
        if (exact := self.tasks.get(resource)) is not None:
            return exact
        found = self._by_prefix(resource)
        if found is None or isinstance(found, Registered):
            return found
        return self._member(found, resource)

    def __getitem__(self, resource: str) -> Registered:
        """For a name that it is known to have."""
        if (found := self.find(resource)) is None:
            raise KeyError(resource)
        return found

    def _by_prefix(self, resource: str) -> Registered | Family | None:
        """Of two with one prefix, the user's own wins."""
        matching = [its for its in (*self._prefixed, *self._families) if resource.startswith(its)]
        for prefix in sorted(matching, key=len, reverse=True):
            if prefix in self._prefixed:
                return self._prefixed[prefix]
            if self._member(self._families[prefix], resource) is not None:
                return self._families[prefix]
        return None

    async def describe(self, entry: str) -> list[ToolDescription]:
        """The tools that an item of a state's `Tools` stands for. Raises `TaskError`."""
        if entry in self.tasks:
            return [self.tasks[entry].described()]
        if (family := self._by_prefix(entry)) is None:
            raise TaskError("Task.Unknown", f"No task is named {entry!r}{self._advice(entry)}")
        if isinstance(family, Registered):
            return [family.described()._replace(resource=entry)]
        return [
            self.tasks[its.resource].described() if its.resource in self.tasks else its
            for its in await family.describe(entry)
        ]

    def missing(self, names: Iterable[str]) -> list[str]:
        if self.has_own_loop:
            names = (name for name in names if not name.startswith(TOOL_PREFIX))
        return [
            name
            for name in dict.fromkeys(name.removeprefix(TOOL_PREFIX) for name in names)
            if name not in FEATURES and self.find(name) is None
            if not (name == LIQUID and _has_liquid())
        ]

    def can_run(self, needs: Collection[str]) -> bool:
        """`needs` are the tasks and features that a definition was stored with."""
        return not self.missing(needs) and (self.has_own_loop or not means_own_loop(needs))

    def require(self, machine_name: str, names: Iterable[str]) -> None:
        if missing := self.missing(names):
            if missing == [LIQUID]:
                raise MissingExtra(LIQUID, "liquid")
            if features := [name for name in missing if name.startswith(FEATURE_PREFIX)]:
                raise UnknownResource(
                    f"{machine_name} needs the feature {features[0].removeprefix(FEATURE_PREFIX)!r}"
                    ", which is from a newer release; upgrade statemachine"
                )
            lines = (f"{machine_name}: no task is named {n!r}{self._advice(n)}" for n in missing)
            raise UnknownResource("\n".join(lines))

    def require_stored(self, machine_name: str, needs: Collection[str]) -> None:
        """Raises unless it `can_run` them."""
        self.require(machine_name, needs)
        if not self.can_run(needs):
            raise UnknownResource(
                f"{machine_name} was stored for a task of your own named {MODEL_LOOP}; give that "
                "task, or upgrade to a changed definition for the shipped one"
            )

    def _advice(self, name: str) -> str:
        if factory := SHIPPED_FACTORIES.get(name):
            return f"; turn it on with tasks=[statemachine.tasks.{factory}()], or --tasks {factory}"
        if "${" in name:
            return "; fill its placeholder with substitutions={...}, or --set NAME=VALUE"
        if reason := self.why_refused(name):
            return f"; {reason}"
        if AWS_RESOURCE.match(name):
            return did_you_mean(name, self.tasks) or (
                "; call AWS with tasks=[statemachine.tasks.aws()] or --tasks aws, "
                "or give a task of this name"
            )
        if name.startswith("mcp:") and name.count(":") > 1:
            servers = [prefix[4:-1] for prefix in self._families if prefix.startswith("mcp:")]
            server = name.split(":")[1]
            return did_you_mean(server, servers) or (
                f"; give its server with tasks=[statemachine.tasks.mcp({server!r}, ...)], "
                "or in a file for --tasks"
            )
        known = ", ".join(self.names()[:20])
        return did_you_mean(name, [*self.names(), "approval"]) or (
            "; mark its function with @task or @tool and give it with tasks= or --tasks, "
            f"or use one of: {known}"
            if known
            else "; give one with tasks= or --tasks"
        )
