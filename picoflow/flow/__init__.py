"""What an author writes a flow with.

Start at `flow.py` and `step.py`. `registry.py` has the decorators that declare tools, effects and jobs, and
`functions.py` has the objects that they return. `context.py` describes the `ctx` that each function is given.
Nothing here runs a turn: that is the work of `picoflow.turn`.
"""
