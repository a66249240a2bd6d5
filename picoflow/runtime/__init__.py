"""The parts of an engine that do I/O: loading, committing, queueing and dispatching."""
