"""Effects, jobs, approvals and cancellation, as pure transitions on a draft. No I/O."""
