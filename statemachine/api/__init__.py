"""`Engine`, what it returns, and the operations that the command and the server are built on.

An `Engine` does two things: it checks its caller's arguments, and it calls its *host*. The host is
whatever keeps executions and runs them. `host.py` says what a host must do, in plain data, and
`SqlHost` does it with a SQL database and a worker in this process. So a rule about what callers may
pass is written once, above every host, and no host has to distrust what it is given.

- The checks are `statemachine/arguments.py`, `runtime/starting.py` and `starting.py`.
- `execution.py`, `store.py` and `agent.py` are what an engine returns. They use the host too.
- `sql_host.py` writes to the database, `sql_reading.py` reads from it, and `sql_running.py` is the
  only module that talks to the worker.

The other modules are for `cli/`, `server/` and `graph/`, which use no private attribute and know
nothing of storage or the worker. (`testing/` does, since it hosts a worker itself.) They are not
public, and may change in any release. They take an engine or an execution and give plain data, and
no transaction outlasts a call.

- `definitions.py`, `process.py`, `answers.py`, `webhooks.py`, `inspection.py` and
  `history_events.py` work on any host. The last two begin to read a long journal at a bookmark,
  through `position.py`.
- `catalog/`, `agents.py`, `overview.py`, `workers.py`, `monitoring.py` and `administration.py` need
  a SQL database.

Within this package, modules do read the private attributes of `Engine`, `Execution` and `Machine`:
those are hidden from users, not from us.

This file imports nothing, since SQLAlchemy is slow to import and validating a definition doesn't
need it.
"""
