"""Reporting Autopilot's own problems to the owner, without model calls."""
