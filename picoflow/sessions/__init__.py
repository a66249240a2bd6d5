"""Loading and saving sessions. Nothing here runs a turn or an action."""
