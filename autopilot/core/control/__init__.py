"""Control channels: the owner reads briefings and gives commands in a chat."""
