"""Fetching items from sources and connectors, triaging them, and filing them as issues."""
