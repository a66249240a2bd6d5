"""What may happen to an effect, a job or an approval. Each function here edits a draft, and does no I/O."""
