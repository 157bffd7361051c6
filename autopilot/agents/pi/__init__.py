"""pi: guarded sessions, asks, and keep-going in the owner's own sessions."""
