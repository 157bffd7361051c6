"""Deciding from a chat: what is displayed, and what a command does, for every channel."""
