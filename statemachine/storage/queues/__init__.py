"""Named queues, in which calls wait for any worker that has their task.

A call's row is added by the step that schedules it. It then goes only forward:

    waiting     it has no `started_at`, and stands in a *lane*: the calls of one queue that need
                the same task and features. Workers look at lanes, never at all the calls.
    running     it has an owner and a lease, and holds one of its queue's places.
    ended       it has an outcome, which the step that takes it removes together with the row.

A row is claimed at most once: a call that is to be made again gets a new one. So its id and owner
are the fence, which every write of the worker's checks. If the execution ceases to wait for a call
that runs, the row stays, no longer *awaited*, until the call returns or its lease is cleared.

Bounds hold because a worker counts and claims under the lock of its queue's row. Workers wait for
no lock here, but skip what is locked; only an execution's step or an operator waits.

    settings    a queue's bounds and pause, and how declarations change them
    awaiting    the execution's side of a call
    lanes       what waits, and what runs
    rates       the starts that a Rate counts
    holding     the worker's side of a call
"""
