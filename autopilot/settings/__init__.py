"""The home's files as typed values."""
