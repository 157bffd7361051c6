"""A stand-in for GitHub: its REST API, and real git over smart HTTP.

    with GitHub(home) as github:
        repo = github.create_repo("acme/app", {"app.py": "…"})
        issue = repo.open_issue("It crashes", by=github.add_user("stranger"))
        issue.add_labels("agent:ready")

A helper acts as the owner unless `by` says otherwise. Leaving the block fails the test if any
request did not fit GitHub's OpenAPI description. Another file adds a route with `@add_route`.
"""

from tests.fakes.github import checks, edits, routes, routes_pulls  # noqa: F401  (registers routes)
from tests.fakes.github.routing import Failure, add_route
from tests.fakes.github.server import GitHub

__all__ = ["Failure", "GitHub", "add_route"]
