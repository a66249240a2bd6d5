"""One turn on a draft: steps, model calls, tool calls and memory. Its only way out is the `TurnIO`."""
