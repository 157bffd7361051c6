"""Interactive agent sessions, their workspaces and their messages."""
