"""Checks a shipped task's payload against the fields that it takes."""

from collections.abc import Mapping
from dataclasses import dataclass

from statemachine import jsontext
from statemachine.errors import TaskError, did_you_mean
from statemachine.jsontext import Json

_TYPE_NAMES = {
    bool: "true or false",
    str: "a string",
    int: "a whole number",
    list: "an array",
    dict: "an object",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class PayloadShape:
    """The fields that a task takes, and the name of its error for a payload that doesn't fit."""

    resource: str
    error: str
    fields: Mapping[str, tuple[type, ...]]  # a field with no types takes any JSON value
    required: tuple[str, ...] = ()

    def invalid(self, cause: str) -> TaskError:
        return TaskError(self.error, cause)

    def check(self, payload: Json) -> dict[str, Json]:
        """Give the payload without its null fields, which count as absent, or raise the error."""
        takes = f"{self.resource} takes {', '.join(self.fields)}"
        if not isinstance(payload, dict):
            raise self.invalid(f"the payload is {jsontext.brief(payload)}, not an object; {takes}")
        for name in payload:
            if name not in self.fields:
                near = did_you_mean(name, self.fields)
                raise self.invalid(f"{jsontext.brief(name)} is no field: {takes}{near}")
        given = {name: value for name, value in payload.items() if value is not None}
        for name in self.required:
            if name not in given:
                raise self.invalid(f"{name} is missing; give {self._wanted(name)}")
        for name, value in given.items():
            types = self.fields[name]
            if int in types and isinstance(value, float) and value.is_integer():
                given[name] = int(value)
            elif types and type(value) not in types:
                raise self.invalid(f"{name} is {jsontext.brief(value)}; give {self._wanted(name)}")
        return given

    def _wanted(self, name: str) -> str:
        return " or ".join(_TYPE_NAMES[kind] for kind in self.fields[name])
