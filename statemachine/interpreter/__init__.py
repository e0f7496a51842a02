"""The language's semantics, as pure code: no clock, no randomness of its own, no I/O.

An execution is an `ExecutionState` (`state`), and while it runs, only folding an event changes it.
Events come in two sorts:

- A *signal* (`signals`) says what happened outside: a call returned, a timer ran out.
- The others (`events`) are its consequences: a state was exited, a call was scheduled.

`decide` takes one signal, evaluates the definition, and adds the signal and its consequences to a
`Decision`. `inbox.deliver` is above it: given all that has happened since the last decision, it
chooses the order of the signals. The rules about which of two things wins are there.

Whoever runs executions is a *host*. It supplies the time, the inbox and a way to read stores and
mail. It commits the decision's events as one journal row (`stored_form`), and only then makes the
calls that they started. The rules that make this safe:

- The journal is the truth. Folding it reads no definition and evaluates nothing, so no later
  release can change an execution's past. A snapshot is only a cache.
- The same signals give the same events, which `replay` checks. Randomness, tokens and idempotency
  keys are keyed hashes of the execution's secret seed. What expressions read from stores, and
  whether a regular expression timed out, is journaled.
- The interpreter doesn't trust its host's order. A call's outcome must carry the number that the
  call started under, and one that comes too late is dropped.
- A store read that fails leaves the state as it was before that signal (`checkpoint`).
- Work is counted, and a long decision yields between states and between a Map's items (`pace`).
- Values are shared and never mutated, and are journaled as `differences` from what the state
  already holds, so a step costs what it changes.
"""
