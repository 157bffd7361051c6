"""Watchers: periodic checks for the event that an issue is waiting for."""
