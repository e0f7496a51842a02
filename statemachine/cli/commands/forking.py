"""`fork`."""

import logging

import click

from statemachine.api.administration import require_sql
from statemachine.api.forking import KEPT
from statemachine.cli import limit_options, opening, options
from statemachine.cli.machine_names import machine_or_name
from statemachine.cli.output import terminal
from statemachine.cli.output.hints import Hints
from statemachine.cli.output.logs import configure_logging
from statemachine.cli.output.status_report import offer_resume, summary_json
from statemachine.cli.task_loading import load_tasks
from statemachine.interpreter.state import Status
from statemachine.jsontext import Json
from statemachine.limits import Limits


def _parse_input(context: click.Context, parameter: click.Parameter, given: str | None) -> Json:
    return KEPT if given is None else options.parse_json(context, parameter, given)


@click.command()
@click.argument("name")
@click.option(
    "--at",
    type=int,
    metavar="EVENT",
    help="The id, in `history`, of an event that enters a top-level state. Default: the last.",
)
@click.option(
    "--input",
    "input_",
    metavar="JSON|@FILE|-",
    callback=_parse_input,
    help="Instead of that state's input.",
)
@click.option(
    "--memory",
    metavar="JSON|@FILE|-",
    callback=options.parse_json,
    help="Instead of all of that moment's memory.",
)
@click.option(
    "--machine",
    "definition",
    metavar="DEFINITION",
    help="A file or a registered name, instead of the execution's definition.",
)
@options.substitutions
@click.option("--new-name", metavar="NAME", help="The fork's name. Default: a random one.")
@options.tasks
@limit_options.of_definitions
@options.db
@options.as_json
def fork(
    name: str,
    at: int | None,
    input_: Json,
    memory: Json,
    definition: str | None,
    substitutions: dict[str, str],
    new_name: str | None,
    task_sources: tuple[str, ...],
    limits: Limits,
    db: str | None,
    as_json: bool,
) -> None:
    """Store a new execution that starts at a step of the execution NAME, and print its name.

    It has that moment's data, variables and memory, and no agent. A worker or `resume` runs it.
    Its idempotency keys are new, so the tasks from that step on have their effects again.

    No task is called here. Give --tasks aws if --machine starts others with states:startExecution.
    """
    require_sql(db, "fork")
    if substitutions and definition is None:
        raise click.UsageError("--set fills the placeholders of --machine, which isn't given")
    machine = None if definition is None else machine_or_name(definition, substitutions, limits, db)
    configure_logging(logging.WARNING, form="brief")
    with opening.existing(db, tasks=load_tasks(task_sources)) as engine:
        opening.find(engine, name)
        forked = engine.fork(
            name, at=at, input=input_, memory=memory, machine=machine, new_name=new_name
        )
        if as_json:
            terminal.out_json(summary_json(forked))
            return
        terminal.out(terminal.line(forked.name))
        if forked.status is not Status.RUNNING:
            terminal.note(f"That fork was made earlier, and has ended as {forked.status}.")
        else:
            terminal.note(f"Forked from {terminal.line(name)} at event {forked.forked_at}.")
            offer_resume(engine, forked, Hints(db))
