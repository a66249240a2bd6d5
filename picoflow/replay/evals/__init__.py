"""Evals: asking whether a new prompt or model decides as the recorded one did.

In the caller's process, `api` reads the `folder`, `recording` finds the cases, and the `scheduler` shares
them among several sandboxes. In a sandbox, the `runner` plays one case against `eval_io`, which asks a real
model and serves all else from the `library` of recorded calls. `sides` describes the recorded and the new
turn, and `verdict` compares them. Back in the caller, `checks` run. The `results` become a `summary` or a
`page`.
"""
