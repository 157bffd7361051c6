"""Read-only queries about issues and the engine, for the command line and the board."""
