"""What operators do with stored sessions: copy, redact, explain, move and purge them."""
