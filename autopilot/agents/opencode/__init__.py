"""OpenCode: keep-going in the owner's own sessions. It runs no guarded sessions."""
