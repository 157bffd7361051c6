"""Slack: `source: slack`, replies as the owner, and a control channel."""
