"""What `kubectl drain` would do to a snapshot, and what follows from it."""
