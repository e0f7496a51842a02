"""Tasks: the Python functions that a definition's Task states call.

Users import `aws`, `file`, `http`, `llm` and `mcp` from here. Each makes a shipped task that
reaches outside the process, and none of those runs unless an engine is given it in `tasks`.

The modules beside this one are the task API. `marking` is `@task` and `@tool`, which only leave a
mark on a function; `registry` holds the marked functions that one engine was given; `fitting` says
what a machine means with those; and `context` describes `ctx`. `typed` binds a tool's payload, with
`docstrings` and `misreadings`; `clients` is what tasks keep open; and `loop_opening` is the first
call of an `llm:agent` state.
Nothing here starts a thread, calls a task or touches the database: `runtime` does that.
The task API never imports from `shipped`, whose tasks are built on it as a user's would be.

The other modules give a task its view of memory, and `task_memory.TaskMemory` is all of them that
the worker uses. They keep four rules:

- A task sees memory as it was when its call began, though the worker goes on changing it on another
  thread. Holding that view copies nothing; it is rebuilt if the task looks (`memory_versions`).
- A task never gets the execution's own values. Tasks share a read-only copy (`read_only`), and each
  gets its own copy of a part when it reaches for that part (`lazy_copies`).
- A task changes nothing itself. When it returns, what it did to `ctx.memory` (`memory_edits`) and
  what it passed to `ctx.remember` (`remembering`) become edits, which are plain JSON. The
  interpreter applies them if the state succeeds.
- `ctx.memory` and all in it behave as plain dicts and lists do, except that keys are strings.
"""

from statemachine.tasks.shipped.aws.factory import aws
from statemachine.tasks.shipped.file.read import file
from statemachine.tasks.shipped.http.request import http
from statemachine.tasks.shipped.llm.chat import llm
from statemachine.tasks.shipped.mcp.factory import mcp

__all__ = ["aws", "file", "http", "llm", "mcp"]
