"""Immutable records whose classes are cheap to make, for those that every process makes.

A frozen dataclass compiles six methods, which takes about a millisecond. These classes share
theirs. Unlike a `NamedTuple`, they may inherit, and their fields are as quick to read as slots.
"""

from inspect import get_annotations
from typing import Any, ClassVar, NoReturn, Self, dataclass_transform, get_origin


def _is_class_variable(annotation: object) -> bool:
    origin: object = get_origin(annotation)
    return origin is ClassVar


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
class Frozen:
    """A subclass annotates its fields, which are given by name. An instance equals only itself."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        own = get_annotations(cls)
        cls._fields += tuple(name for name in own if not _is_class_variable(own[name]))

    def __init__(self, **given: Any) -> None:
        cls = type(self)
        for name in cls._fields:
            if name not in given and not hasattr(cls, name):
                raise TypeError(f"{cls.__name__} needs {name}")
            object.__setattr__(self, name, given.pop(name) if name in given else getattr(cls, name))
        if given:
            raise TypeError(f"{cls.__name__} has no field {', '.join(given)}")

    def replaced(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self._fields} | changes)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} can't be changed")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} can't be changed")
