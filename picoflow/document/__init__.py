"""The session document: what is stored, and how one revision becomes the next. Nothing here does I/O.

A session is a *head*, which each commit replaces, and lists of records that only grow.

- What is stored is defined in `head`, `actions`, `records`, `journal` and `failure`. `session` puts them
  together as the whole document that users read.
- The engine reads a revision through a `snapshot`, builds the next in a `draft`, and gives the store a
  `change`. `patch` computes what a commit changed.
- `schedule`, `cancellation` and `notices` derive from a session what is due, what a stop achieved and what a
  model is told.
- The application's values become JSON through `json_values`, `json_form` (for display) and `codec` (to be
  read back typed, checked by `equality`). `frozen` protects the ones that are shared, and `mongo_format`
  adapts them to MongoDB.
"""
