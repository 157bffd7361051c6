"""Calls that need the owner's approval: requests, decisions, execution and outcomes."""
