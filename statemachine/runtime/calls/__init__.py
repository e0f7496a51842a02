"""The task's side of a call: running its code, and saying how that ended.

The worker hands over a `CallRequest`, which holds plain data, a view of memory, and the database.
`invoking` runs the task with it, on whichever thread or loop the host chose, and gives back one
message: `CallEnded`, or `CallRolledBack` if the database undid a transactional task and it should
simply run again.

Nothing here knows the worker or an execution's state. A task's thread reaches the worker only by
posting messages, and the worker reaches a running task only through its request's `cancel` and its
`TaskTransaction`. Whatever a task's code does or raises, its call ends with a message.
"""
