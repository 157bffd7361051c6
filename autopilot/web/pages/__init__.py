"""Each module defines pages and the actions that their forms post to."""
