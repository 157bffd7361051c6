"""The autopilot command. Each command parses, calls one function and renders."""
