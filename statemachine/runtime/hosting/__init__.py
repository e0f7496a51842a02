"""A worker in a real process. This is the only part of the runtime that starts threads.

`WorkerThreads` is what `Engine` talks to. A caller posts a request to the worker and sleeps until
it is finished. The threads are:

    statemachine-worker     the `pool`. Each takes a turn, makes a `def` call or decides a slow
                            step, whichever there is to do. Only one takes a turn at a time.
    statemachine-timer      asks for a turn when the time that the last one gave has passed
    statemachine-leases     renews the leases while a turn is taking long
    statemachine-loop       the engine's own event loop, for `async def` tasks (`loops`)
    statemachine-listener   hears PostgreSQL's hints

All are daemons: a thread can't be killed, and a task that was given up on must not hold the exit.
None starts before the engine is first asked to run something.
"""
