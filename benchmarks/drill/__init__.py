"""The drill: real processes are killed, failed over and upgraded under load, and the result is audited.

docs/deployment.md has the method and the figures. `crashes`, `upgrade` and `sharding` are the scenarios.
The first two run `app` in a `deployment`, talk to it through `clients`, and end with an `audit`.
"""
