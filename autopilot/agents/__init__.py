"""Coding agents: the `Agent` protocol, its registry, and one package per agent."""
