"""Alert triage: the webhook stores alerts, one job files them, and another investigates.

They are separate so that GitHub's rate limits never delay Alertmanager, and a hold never delays
filing.
"""

NAME = "alert-triage"
