"""Registered machines that start by themselves.

Each event of a trigger starts exactly one execution, since the start commits together with the
move of the trigger's position:

    a schedule's time   the position is its next time, in the trigger's row
    an ending           the position is the ending's row, which the database added as the
                        execution ended, and which the start removes
    a webhook           there is no position; a delivery's id gives the execution its name

No expression runs under a lock. A worker reads the trigger, works out what to start, and only then
locks the row. If the row has changed meanwhile, another has done the work, and it drops its own.

    times       which of a schedule's times start, wait or are skipped
    starts      from an event to the execution that it starts
    firing      a worker's round of the triggers that are due
"""
