"""Agent-neutral decisions without side effects, using only the standard library."""
