"""The board: server-rendered pages on loopback, which call the same functions as the commands."""
