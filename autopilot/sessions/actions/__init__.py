"""Implementations of `approvals.protocol.Tool`, shared by the engine and the MCP server."""
