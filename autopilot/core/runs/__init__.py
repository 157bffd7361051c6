"""Slow work, stored as rows so that it is repeated after a crash."""
