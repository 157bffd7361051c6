# Every key is optional, and AUTOPILOT_<KEY> in the environment overrides it.
# Edits apply without a restart. `autopilot config list` shows all the keys.

# owner: Your Name
# linear_team: AP
# max_parallel_sessions: 3
# repos_dir: ~/code
