"""A session's MCP tools. They run outside its sandbox, and only ever for its own issue."""
