"""What an author writes a flow with."""
