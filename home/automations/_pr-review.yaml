# Reviews each pull request that you, or someone you trust, opens or marks ready.
# It is read as pr-review.yaml, without the _. With your repositories listed, this turns it on:
#   autopilot automation enable pr-review

repos: []                 # such as [acme/app, acme/site]
trusted_ids: []           # who else may start work; `gh api users/LOGIN --jq .id` prints the number

# review_agent: codex      # by default, ask_agent
# review_model: opus
# review_guidance: We use tabs. Ignore generated files under api/.
# skip_label: skip-review
# re_review_label: agent:re-review
# max_turns: 40
