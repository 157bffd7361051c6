"""GitHub automations: PR review, the issue worker, the review responder and alert triage."""
