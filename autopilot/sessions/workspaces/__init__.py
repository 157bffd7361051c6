"""Preparing, protecting and removing the directories in which sessions work."""
