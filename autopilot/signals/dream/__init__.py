"""Learn Routing edits from the owner's corrections, and verify each by a replay before applying."""
