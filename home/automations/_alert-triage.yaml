# Files one issue for each new Alertmanager alert, and investigates it read-only.
# It is read as alert-triage.yaml, without the _. This turns it on, and prints its webhook and token:
#   autopilot automation enable alert-triage

# service_repos:
#   api: acme/app
#   web: acme/site
# default_repo: acme/app  # without one, an alert that nothing maps goes on your own board
# workstream: engineering # for those
# listen: 127.0.0.1:7879
# model: sonnet
# max_investigations: 5
# max_turns: 45
# triage_label: agent:triage
