"""The task queue: issues that the owner adds by command or in task files."""
