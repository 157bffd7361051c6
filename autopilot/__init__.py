"""Autopilot. Hooks import this package on every tool call, so it stays empty."""
