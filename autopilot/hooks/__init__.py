"""The code that an agent runs at its hook points. It uses only the standard library.

`guard`, `keep_going` and `events` are agent-neutral. One subpackage per agent translates that
agent's payloads and replies, and `entry` lists its hooks.
"""
