"""The handlers that Autopilot's pi extensions call."""
