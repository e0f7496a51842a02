"""What reaches an execution from outside: answers to its task tokens, and messages.

Both are called *mail*. Only an execution's owner advances its journal, so a sender just stores the
mail, and adds a *wake-up* in the same transaction. A worker that finds the wake-up makes the
execution due, or looks at the mail at once if it is the owner. The commit that puts mail into the
journal also marks it as read, so each piece takes effect exactly once.

Senders never touch the queue. An application may therefore send inside a long transaction of its
own without holding up any worker.

A token's or message's row stays after it has been read, so that a repeat can be recognised. A
token's row lock settles the race between its answer and its deadline: whoever locks it first wins.
"""
