"""Executions that start other executions, and wait for them.

A parent waits for a child as it waits for a person: on a task token. The child is created in the
transaction of the parent's step, together with a *link* that names that token. A Map's children
share one token, and a *map run* counts them and makes more as room opens.

After that, no transaction locks both a parent and its child. Whoever ends a child, or ends a wait,
adds a row of *mail* that only names the link. Any worker takes the mail, compares the link with how
things now stand, and does what is missing:

    the wait is open, and the child has ended       it answers the token
    the wait has ended, and the child runs          it stops the child, which posts mail in turn
    the wait is a redrive's, or a named retry's     it redrives the child

Since mail carries no news of its own, it may be repeated, late or missing. Release 0.1.0 posts
none, so workers also go slowly through all the waiting links.

    rules       what holds on every host, Temporal too
    calls       `execution:run`, `execution:start` and `execution:send`, and a Map's start
    aws_calls   AWS's `states:startExecution` and its kin
    aws_shapes  what those give
    endings     what a child's ending means to its parent
    maps        a map run's progress
    settling    taking the mail
"""
