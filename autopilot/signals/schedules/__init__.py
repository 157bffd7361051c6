"""Prompts that run on a cron schedule, including the dream."""
