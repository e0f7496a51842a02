"""Every table and every statement, on SQLAlchemy Core, for SQLite and PostgreSQL alike.

The database is all that workers share, so every promise of the engine comes down to what commits
together here. Functions take a `Transaction` and leave committing to their caller, which can
therefore put a step, its tokens and a task's own writes into one commit. They store what the
interpreter has decided, and decide nothing about workflows themselves.

Each part imports only from those below it:

    agent_*       how agents stand, and erasing one
    opening       from a URL, a path or an application's engine to a database that is ready
    moving/       moving everything to another database
    overview      lists and counts for the command and the console
    gauges        the numbers that say whether workers keep up
    catalog/      registered machines, versions, aliases, triggers and activities
    queues/       named queues: their bounds, and the calls that wait in them
    mail/         answers and messages on their way to an execution
    executions/   an execution's row, its journal and its definition
    scheduling/   which worker runs which execution, and when
    stores        the bounded maps that executions share
    searching     finding what a person typed, in any script
    schema/       the tables, and migrations between their versions
    db/           connections, transactions and errors

On PostgreSQL a transaction takes row locks in this order, so that two of ours don't deadlock:

1. a registered machine, then its triggers, then stores in order of name; or a transactional task's
   own rows; or a map run, then links;
2. an execution's queue row;
3. its tokens and its queued calls, and a named queue that it is the first to use;
4. its row in `executions`;
5. agents, in order of name;
6. the queue row of an agent's next execution.

A statement that locks the queue rows of many executions skips those that are locked already, and
leaves them for next time; only a worker in doubt about its own commit waits, briefly. The order
can't bind an application's own transaction, nor two batches that start executions of the same
names. PostgreSQL then rolls one back, as `Trouble.CONFLICT`.
"""
