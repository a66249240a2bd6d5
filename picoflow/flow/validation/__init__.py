"""Finds mistakes in a flow's declarations, so that they fail when an engine is built and not in a turn.

Start at `flows.py`, which walks a whole flow and calls the others:

- `functions.py` validates a tool, an effect or a job, with its options and hooks.
- `callables.py` makes sure that the engine can call what the author gave as a function.

Plain values, such as names and durations, are validated by `flow/options.py`.

None of this concerns `@effect.check`, which is the author's own code and runs before an effect is claimed.
"""
