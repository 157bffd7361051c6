"""Helpers that use only the standard library, so that hooks can import them."""
