"""Running executions on a SQL database: the interpreter's host.

The interpreter says what follows from what. This package finds out what has happened, makes the
interpreter's answer durable, and then carries it out. Its layers are:

    hosting     threads and event loops. Nothing else here, or below, starts one.
    worker      claims executions, decides, commits, and hands out calls. It is single-threaded.
    children    starts the executions that others wait for, and passes news between them
    calls       runs one task's code, on a thread or a loop, and reports how it ended.

The one rule for threads is that they share nothing with the worker. A task gets nothing through
which it could change the worker or the execution's state, a slow step is lent that state until it
ends, and both answer by posting a message.

Beside these, `operations` (stop, redrive and upgrade) change an execution from any process, under
its row's lock and without a worker, and `agent_edits` does the same for an agent's memory.
`agent_warnings` words what the worker and the API both log.
`starting` checks a new execution for both, and `labelling` fills in its labels.
"""
