"""The form in which a test case of a mock file runs a definition.

The case's responses are written into the definition, which gives it a hash of its own. So they hold
on any worker, after any restart, and whatever becomes of the file. The form is a feature, so a
worker of an earlier release, which would call the real tasks, claims none.
"""

from statemachine.definition.machine import Machine, with_aws_children, with_mark
from statemachine.definition.model import MOCKED_FORM, Mocks, Program


def mocked_form(machine: Machine, mocks: Mocks) -> Machine:
    """Only a Task's mock has any effect."""
    if not mocks:
        return machine
    written = {state: list(map(list, responses)) for state, responses in mocks.items()}
    return with_mark(machine, MOCKED_FORM, written)


def in_form_of(earlier: Program, machine: Machine) -> Machine:
    """For an upgrade or a fork, in which Resources mean what they did before.

    So a test case never goes on to the real tasks, and AWS's Resources go on starting children.
    """
    if mark := earlier.aws_children:
        machine = with_aws_children(machine, mark)
    return mocked_form(machine, earlier.mocks)
