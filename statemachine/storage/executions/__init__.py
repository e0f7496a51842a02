"""What is stored of an execution: its row, its journal and its definition.

The *journal* is the truth. Each commit that advances an execution appends one row of events, and
rows never change afterwards. *Folding* the rows in order gives the execution's state. A *snapshot*
is a state that was saved to shorten that. It is only a cache, so an unreadable one is ignored.

Only two writers may append: the execution's owner, whose fence is checked by the append itself, and
an operator who holds the execution's row lock. Rows are numbered without gaps and the number is in
the key, so two writers can never both add the same row.

The row in `executions` holds what an execution was started with and how it ended, for finding and
listing it. A step touches that row only if it ends the execution or parks it on an answer, which
keeps other commits small. A definition is stored once, under its hash, and is never changed or
removed.

An agent's executions may share the copies of its memory (`memory_versions`). `row_forms` keeps that
from everything that reads a journal.
"""
