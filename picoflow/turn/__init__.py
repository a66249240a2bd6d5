"""Running flow code on a draft: steps, model calls, tool calls and memory.

Nothing here loads or saves. A turn reaches the outside only through `TurnIO`, so replay can run the same
code.
"""
