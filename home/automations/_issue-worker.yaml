# Turns an issue that is labelled agent:ready, or a comment with @autopilot, into a pull request.
# It is read as issue-worker.yaml, without the _. With your repositories listed, this turns it on:
#   autopilot automation enable issue-worker

repos: []                 # such as [acme/app, acme/site]
trusted_ids: []           # who else may start work; `gh api users/LOGIN --jq .id` prints the number

# Nothing is pushed until this exits 0. It runs with no network and no credentials.
# gate_command:
#   acme/app: make test
#   acme/site: npm test

# checkouts:              # if a clone is not under its own name in repos_dir
#   acme/app: ~/code/app
# workstream: engineering # lends its setup, copy, network, allow and Work section
# vouch_for_strangers: false
# model: sonnet
# max_turns: 120
# lease_minutes: 90
# ready_label: agent:ready
# working_label: agent:working
# in_review_label: agent:in-review
# blocked_label: agent:blocked
# punted_label: agent:punted
# authored_label: agent:authored
