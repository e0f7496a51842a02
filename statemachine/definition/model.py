"""A definition as the interpreter sees it: immutable, with every expression compiled.

Both query languages compile to the same shapes. A JSONata state has no `input_path`, its
`Arguments` are `arguments`, and its `Output` takes the place of `OutputPath`. A field with several
spellings (`Seconds`, `SecondsPath`, `Seconds: "{% %}"`) is one expression; the interpreter checks
the type of what it gives.

Every process makes these classes as it starts, and each method that a dataclass generates is slow
to make. So only the states, which inherit, are dataclasses, with no methods that they don't need.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType
from typing import ClassVar, Literal, NamedTuple

from statemachine.definition.schedules import Schedule
from statemachine.expressions import Expression, ReferencePath
from statemachine.jsontext import Json, is_number

MACHINE_TOOL = "machine:"
# Among the names that a worker needs, this marks a tool. One with its own `llm:agent` needs none.
TOOL_PREFIX = "execution:tool:"


class Mode(StrEnum):
    STANDARD = "STANDARD"
    EXPRESS = "EXPRESS"


class Exit(NamedTuple):
    """One way out of a state: its own, a Choice rule's or a catcher's.

    The result goes through `result_selector`; `assign` and `memory` see it as `$`; `result_path`
    puts it into the state's raw input; `output` makes the state's output of that. A Pass without a
    result, a Wait, a Choice and a Succeed have their effective input as their result.
    """

    next: str | None  # None ends the flow
    result_selector: Expression | None
    result_path: ReferencePath | None  # None discards the result; the default is `$`
    output: Expression | None
    assign: Expression | None  # gives an object of variables
    memory: Expression | None  # gives an object of memory writes
    forget: tuple[str, ...]


class Retrier(NamedTuple):
    errors: tuple[str, ...]
    interval_seconds: float
    max_attempts: int
    backoff_rate: float
    max_delay_seconds: float | None
    full_jitter: bool


class Catcher(NamedTuple):
    errors: tuple[str, ...]
    exit: Exit


class ResourceKind(StrEnum):
    CALL = "call"  # a registered task, or `template:liquid`
    CALLBACK = "callback"  # NAME.waitForTaskToken
    APPROVAL = "approval"
    EVENT = "event"  # event:NAME
    ACTIVITY = "activity"  # activity:NAME, or an activity's ARN
    MEMORY = "memory"  # memory:unique
    STORE = "store"  # store:get, put, delete, increment, unique
    CHILD = "child"  # execution:run
    EXECUTION = "execution"  # execution:start, execution:send


class Resource(NamedTuple):
    text: str  # as written
    kind: ResourceKind
    name: str  # the task, the event, the activity, or the operation ("get", "unique")
    is_served: bool = False  # it is one of AWS's that the worker itself serves: see `aws_children`


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class State:
    type: ClassVar[str]
    name: str
    jsonata: bool
    input_path: Expression | None  # None keeps the input; `InputPath: null` gives {}


class Flow(NamedTuple):
    """The machine's top level, a Parallel's branch or a Map's processor."""

    start_at: str
    states: Mapping[str, State]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Pass(State):
    type = "Pass"
    result: Expression | None  # Result, else Parameters
    exit: Exit


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Succeed(State):
    type = "Succeed"
    exit: Exit


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Fail(State):
    type = "Fail"
    error: Expression | None
    cause: Expression | None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Wait(State):
    type = "Wait"
    seconds: Expression | None
    timestamp: Expression | None
    exit: Exit


class Rule(NamedTuple):
    condition: Expression  # gives a bool
    label: str  # the condition in a few words, for a graph
    exit: Exit  # in JSONPath, with the state's OutputPath


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Choice(State):
    type = "Choice"
    rules: tuple[Rule, ...]
    default: Exit | None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Retryable(State):
    """Task, Parallel and Map."""

    retriers: tuple[Retrier, ...]
    catchers: tuple[Catcher, ...]
    exit: Exit


class ModelLoop(NamedTuple):
    """What an `llm:agent` state writes out."""

    tools: tuple[str, ...]
    approve: tuple[str, ...]
    conversation: str | None

    @property
    def machines(self) -> list[str]:
        """The registered names of those of its tools that are machines."""
        prefix = MACHINE_TOOL
        return [tool.removeprefix(prefix) for tool in self.tools if tool.startswith(prefix)]

    @property
    def tasks(self) -> list[str]:
        return [tool for tool in self.tools if not tool.startswith(MACHINE_TOOL)]


class MockedResponse(NamedTuple):
    """How some of a mocked state's calls end. An execution counts each state's calls from 0."""

    first: int
    last: int
    answer: list[Json]  # [output], or [error, cause]


Mocks = Mapping[str, tuple[MockedResponse, ...]]  # by state


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Task(Retryable):
    type = "Task"
    resource: Resource
    arguments: Expression | None
    timeout_seconds: Expression | None
    heartbeat_seconds: Expression | None
    queue: str | None
    answer_schema: Json  # a JSON Schema, or None
    model_loop: ModelLoop | None
    has_credentials: bool = False  # it names a role to assume, which nothing here does
    mock: tuple[MockedResponse, ...] = ()  # in order. With any, its Resource is never called.


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Parallel(Retryable):
    type = "Parallel"
    arguments: Expression | None
    branches: tuple[Flow, ...]


class ItemReader(NamedTuple):
    resource: Resource  # always a CALL
    arguments: Expression | None
    config: Mapping[str, Json]  # ReaderConfig as written
    max_items: Expression | None


class ItemBatcher(NamedTuple):
    max_items: Expression | None
    max_bytes: Expression | None
    batch_input: Expression | None


class ResultWriter(NamedTuple):
    resource: Resource | None  # always a CALL; None when there is only a WriterConfig
    arguments: Expression | None
    config: Mapping[str, Json]  # WriterConfig as written


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Map(Retryable):
    type = "Map"
    processor: Flow
    distributed: bool
    children: Mode | None  # that of the executions in which its items run, if they do
    as_on_aws: bool  # it has children without asking for them, and fails as AWS's Map does
    label: str  # for their machine's name
    items: Expression | None  # None takes the effective input
    item_selector: Expression | None  # ItemSelector, or the older Parameters
    max_concurrency: Expression | None
    tolerated_count: Expression | None
    tolerated_percentage: Expression | None
    reader: ItemReader | None
    batcher: ItemBatcher | None
    writer: ResultWriter | None


class MemoryField(NamedTuple):
    type: Literal["Value", "Counter", "List", "Set", "Series", "Map"] = "Value"
    has_initial: bool = False
    initial: Json = None  # for a Series, in its stored form: [{"value", "time"}]
    max_items: int | None = None  # MaxItems, or a Map's MaxKeys
    window_seconds: float | None = None
    grouped: bool = False
    fingerprint: Literal["BLAKE2", "CRC32"] = "BLAKE2"


class StoreDeclaration(NamedTuple):
    """What isn't declared is adopted from the stored store."""

    max_keys: int | None
    eviction: Literal["FIFO", "LRU"] | None


class QueueBounds(NamedTuple):
    """None is no bound."""

    concurrency: int | None = None
    rate: int | None = None  # starts in any window of `per_seconds`
    per_seconds: float = 1


class Trigger(NamedTuple):
    kind: str  # the field that declares it: "Cron", "EverySeconds", "Webhook" or "After"
    declaration: dict[str, Json]
    template: Expression | None  # from the event to an object, with perhaps "Input" and "Agent"
    schedule: Schedule | None
    skips_overlap: bool
    catch_up: str
    proof: str | None  # a webhook's
    secret: str | None  # its name
    sources: tuple[str, ...]  # an After's machines
    statuses: tuple[str, ...]

    @property
    def catches_up_in_turn(self) -> bool:
        return self.schedule is not None and self.catch_up == "ALL" and self.skips_overlap


# Only in a stored definition, since the schema refuses it. Its value is `Program.withheld`.
AWS_FORM = "$Aws"
MOCKED_FORM = "$Mocks"  # likewise, for `Program.mocks`
UPGRADED_FORM = "$FormerFeatures"  # likewise, for `Program.former_features`


class AwsChildren(NamedTuple):
    """See `aws_children`. Children and upgrades inherit it."""

    maps: bool  # every Distributed Map has children
    own_tasks: tuple[str, ...]  # those of the served Resources that are a user's own


class Program(NamedTuple):
    """A whole compiled definition."""

    flow: Flow
    states: Mapping[str, State]  # at every depth: a name is unique in its machine
    parents: Mapping[str, tuple[str, int]]  # a nested state's Parallel or Map, and its branch
    mode: Mode
    timeout_seconds: float | None
    memory: Mapping[str, MemoryField]
    has_memory: bool  # False when `$memory` is an ordinary variable of the definition's own
    stores_changes: bool  # its `MemoryStorage` is CHANGES, even if only by default
    declares_memory_storage: bool
    stores: Mapping[str, StoreDeclaration]
    resources: tuple[Resource, ...]  # each once, readers' and writers' included
    slow_states: frozenset[str]  # those whose expressions may take long, or wait for a store
    reads_stores: bool  # whether any expression reads a declared store
    has_children: bool  # whether any state waits for other executions
    child_machines: frozenset[str]  # those that it starts, as far as they are written out
    queues: Mapping[str, QueueBounds]  # those that it declares or uses
    only_queued: frozenset[str]  # the Resources, as written, that it calls only through queues
    triggers: Mapping[str, Trigger]
    labels: Expression | None = None  # gives an object, from the execution's input
    input_schema: Json = None  # a JSON Schema
    model_loops: tuple[ModelLoop, ...] = ()
    opens_loops: bool = False  # it names `llm:agent`, which isn't known to be a user's own task
    mocks: Mocks = MappingProxyType({})  # of the test case that it is the form for
    aws: bool = False  # it is the form in which `serve --aws` runs a definition
    withheld: frozenset[str] = (
        frozenset()
    )  # tasks which that server lacked, so no worker calls them
    aws_children: AwsChildren | None = None
    former_features: tuple[str, ...] = ()  # which its executions had before they were upgraded


def task_names(program: Program, *, queued_too: bool = False) -> list[str]:
    """The tasks that a worker needs in order to run it. A queued call may be made by another."""
    called = (ResourceKind.CALL, ResourceKind.CALLBACK)
    needed = (r for r in program.resources if queued_too or r.text not in program.only_queued)
    tools = {TOOL_PREFIX + tool for loop in program.model_loops for tool in loop.tasks}
    names = {its.name for its in needed if its.kind in called and not its.is_served}
    return sorted(names - program.withheld | tools)


def is_point(item: Json) -> bool:
    return isinstance(item, dict) and item.keys() == {"value", "time"} and is_number(item["time"])


def is_series(value: Json) -> bool:
    return isinstance(value, list) and all(map(is_point, value))
