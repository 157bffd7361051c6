"""Snapshots of workspaces: recording, comparing and restoring them.

Readers use `history` (an issue's turns) and `changes` (what differs between two snapshots).
"""
