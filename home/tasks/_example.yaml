# Copy this to a name that does not start with _. Each task runs once, under `autopilot up` or
# `autopilot run`. Until a task starts, edits here apply to it, and removing it cancels it.

id: fix-login
title: Fix the login redirect
priority: 1                  # the lowest goes first; 10 by default
working_dir: ~/code/app
prompt: |
  After signing in, people land on the home page and not where they came from.
  Find the cause, fix it, and add a test.
context_files:
  - docs/auth.md
max_retries: 2
---
working_dir: ~/code/app
after: fix-login
prompt: Add the login fix to the changelog.
