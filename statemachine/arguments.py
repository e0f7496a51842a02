"""Checks of what callers pass. Each error says what was found and what would work."""

import codecs
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from statemachine import jsontext
from statemachine.definition import Machine, labels
from statemachine.definition.labels import CONTROL
from statemachine.errors import InvalidArgument
from statemachine.jsontext import Json
from statemachine.limits import Limits

MAX_NAME_LENGTH = 255
MAX_PRIORITY = 2**31 - 1
# Python counts these as encodings of text, but no text is saved in one, and some take square time.
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "charmap")


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str) and isinstance(getattr(name, "name", None), str):
        raise InvalidArgument(f"{what} is a whole {type(name).__name__}; give its .name")
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InvalidArgument(
            f"{what} is {name!r:.80}; give a string of 1 to {MAX_NAME_LENGTH} characters"
        )
    if CONTROL.search(name):
        raise InvalidArgument(f"{what} is {name!r:.80}; give one without control characters")
    return name


def event_name(event: object) -> str:
    """It may be given as a Resource has it, with `event:` before it."""
    return check_name("the event's name", event).removeprefix("event:")


def adopt_argument(what: str, value: object, limits: Limits, max_bytes: int | None = None) -> Json:
    try:
        return jsontext.adopt(value, max_bytes or limits.payload_bytes, limits.nesting)
    except jsontext.TooLarge as error:
        raise InvalidArgument(f"{what} {error}") from None
    except jsontext.NotJson as error:
        raise InvalidArgument(f"{what} isn't JSON: {error}") from None


def is_listing(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, dict | str | bytes)


def check_machine(machine: object) -> Machine:
    if not isinstance(machine, Machine):
        raise InvalidArgument(
            f"the machine is a {type(machine).__name__}; "
            "make one with load(path), loads(text) or Machine.from_dict(data)"
        )
    return machine


def check_definition_size(machine: Machine, limits: Limits) -> None:
    most = limits.definition_bytes
    if len(machine._text) > most and jsontext.size(machine.to_dict()) > most:
        raise InvalidArgument(
            f"the definition of {machine.name!r} is over this engine's limit of "
            f"{limits.definition_bytes:,} bytes"
        )


def check_moment(name: str, value: object, now: float) -> float | None:
    if isinstance(value, datetime):
        try:
            return value.timestamp()
        except (OverflowError, ValueError):  # datetime.min or .max, which have no local time
            return value.replace(tzinfo=UTC).timestamp()
    if isinstance(value, timedelta):
        return now - value.total_seconds()
    if value is not None:
        raise InvalidArgument(
            f"{name} is {value!r:.80}; give a datetime, or a timedelta before now"
        )
    return None


def check_seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise InvalidArgument(f"{name} is {value!r}; give a number of seconds, 0 or more")
    return value


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + check_seconds("timeout", timeout)


def check_priority(priority: object) -> int:
    if isinstance(priority, bool) or not isinstance(priority, int) or abs(priority) > MAX_PRIORITY:
        raise InvalidArgument(
            f"priority is {priority!r:.80}; give a whole number within ±{MAX_PRIORITY:,}"
        )
    return int(priority)


def check_labels(given: object) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InvalidArgument(f"labels is {given!r:.80}; give a dict, such as {{'order': '17'}}")
    if len(given) > labels.MAX_LABELS:
        raise InvalidArgument(f"there are {len(given)} labels; give at most {labels.MAX_LABELS}")
    checked = {}
    for key, value in given.items():
        if problem := labels.key_problem(key):
            raise InvalidArgument(problem)
        plain = adopt_argument(f"the label {key!r}", value, Limits())
        if problem := labels.value_problem(key, plain):
            raise InvalidArgument(problem)
        checked[str(key)] = labels.label_text(plain)
    return checked


def known_charset(name: str) -> str | None:
    """Python's own name for it, if it is an encoding of text."""
    with suppress(LookupError, ValueError):
        "".encode(name)  # which refuses codecs that aren't for text, such as zlib
        if (known := codecs.lookup(name).name) not in _NOT_CHARSETS:
            return known
    return None
