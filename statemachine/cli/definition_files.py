"""The definitions in the files, templates and folders that a command is given."""

import logging
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from statemachine.definition import (
    DefinitionFile,
    Document,
    Machine,
    check,
    load_document,
    may_hold_definitions,
    split_resource,
)
from statemachine.errors import DefinitionError, Problem
from statemachine.limits import Limits
from statemachine.logs import log


class Found(NamedTuple):
    """A definition that has been read, or else why it couldn't be."""

    file: Path
    resource: str | None
    document: Document | None
    problems: list[Problem]

    @property
    def label(self) -> str:
        return str(self.file) if self.resource is None else f"{self.file}#{self.resource}"


def read_one(definition: str, substitutions: dict[str, str], limits: Limits) -> Document:
    """`definition` is FILE or FILE#NAME."""
    file, resource = split_resource(definition)
    return DefinitionFile(file, substitutions, limits).document(resource)


def load_one(definition: str, substitutions: dict[str, str], limits: Limits) -> Machine:
    return load_document(read_one(definition, substitutions, limits), substitutions, limits)


def load_all(
    paths: tuple[Path, ...], substitutions: dict[str, str], limits: Limits, *, warn: bool = False
) -> list[Machine]:
    """Every file's problems are told at once, and before anything is stored.

    With `warn`, it logs the warnings that `validate` would give.
    """
    load = _load_and_warn if warn else load_document
    machines: dict[str, tuple[str, Machine]] = {}
    problems: list[Problem] = []
    for path in paths:
        if path.is_dir():
            tell = partial(log, logging.INFO, None, None)
            definitions = read_folder(_documents_in(path), substitutions, limits, tell)
        else:
            definitions = read_named(str(path), substitutions, limits)
        if not definitions:
            log(logging.WARNING, None, None, f"{path} holds no definition")
        for found in definitions:
            problems += found.problems
            if found.document is None:
                continue
            try:
                machine = load(found.document, substitutions, limits)
            except DefinitionError as error:
                problems += error.problems
                continue
            first, other = machines.setdefault(machine.name, (found.label, machine))
            if other != machine:
                message = f"{first} is named {machine.name!r} too; give one of them another Name"
                problems.append(Problem(message=message, file=found.label))
    if problems:
        raise DefinitionError(list(dict.fromkeys(problems)))
    return [machine for _, machine in machines.values()]


def _load_and_warn(document: Document, substitutions: dict[str, str], limits: Limits) -> Machine:
    findings = check(document, substitutions=substitutions, limits=limits)
    if findings.machine is None:
        raise DefinitionError(findings.problems)
    for warning in findings.warnings:
        log(logging.WARNING, None, None, str(warning))
    return findings.machine


def read_named(definition: str, substitutions: dict[str, str], limits: Limits) -> list[Found]:
    """A file that is named itself is always taken for a definition, or a template with some."""
    path, resource = split_resource(definition)
    try:
        file = DefinitionFile(path, substitutions, limits)
    except DefinitionError as error:
        return [Found(path, resource, None, error.problems)]
    resources = file.resources if resource is None else []
    return [_read(file, each) for each in resources or [resource]]


def read_folder(
    files: Iterable[Path],
    substitutions: dict[str, str],
    limits: Limits,
    tell: Callable[[str], None],
) -> list[Found]:
    """Inputs and settings may lie beside definitions. A file that can't be read may be either.

    A file that a template includes is a part of that template's machine, and not another machine.
    """
    found, included, passed_over = [], set[str](), {}
    for path in files:
        try:
            file = DefinitionFile(path, substitutions, limits)
        except DefinitionError as error:
            found.append(Found(path, None, None, error.problems))
            continue
        found += [_read(file, resource) for resource in file.resources]
        included.update(map(os.path.realpath, file.included))
        if not file.resources:
            lacks = "no state machine" if file.is_template else "neither StartAt nor States"
            passed_over[path] = f"Passed over {path}, which has {lacks}"
    for path, message in passed_over.items():
        if os.path.realpath(path) not in included:
            tell(message)
    return [each for each in found if os.path.realpath(each.file) not in included]


def _read(file: DefinitionFile, resource: str | None) -> Found:
    try:
        return Found(file.path, resource, file.document(resource), [])
    except DefinitionError as error:
        return Found(file.path, resource, None, error.problems)


def _documents_in(folder: Path) -> list[Path]:
    return [
        file
        for file in sorted(folder.glob("[!.]*"))
        if may_hold_definitions(file) and not file.stem.endswith(".test") and file.is_file()
    ]
