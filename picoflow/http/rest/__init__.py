"""The REST routes. Each handler translates between HTTP and one operation of the `Service`.

A handler's name and docstring are published in the OpenAPI description, as the operation's id and summary.
"""
