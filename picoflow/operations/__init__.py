"""What operators do with stored sessions: explain, redact, copy, migrate and purge them."""
