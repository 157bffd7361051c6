# Acts on feedback on pull requests that are labelled agent:authored or agent:respond.
# It is read as review-responder.yaml, without the _. With your repositories listed, this turns it on:
#   autopilot automation enable review-responder

repos: []                 # such as [acme/app, acme/site]
trusted_ids: []           # who else may start work; `gh api users/LOGIN --jq .id` prints the number

# Nothing is pushed until this exits 0. It runs with no network and no credentials.
# gate_command:
#   acme/app: make test

# max_review_rounds: 3
# respond_label: agent:respond
# max_turns: 80
# model, checkouts, workstream, lease_minutes and the other labels are as for the issue worker.
