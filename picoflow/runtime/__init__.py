"""What belongs to one event loop: taking calls, running turns and actions, and looking for due work."""
