"""The session document: its records, its JSON rules, and how it changes. No I/O."""
