"""Pushes branches and opens pull requests. Sessions cannot push by themselves."""
