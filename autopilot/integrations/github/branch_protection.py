"""Fetches the inputs of the push policy. Any failed request prevents the push."""

from typing import Any

from autopilot.integrations.github import api
from autopilot.integrations.github.errors import RequestRejectedError
from autopilot.policy.publishing import PullRequestHead, RemoteState


def fetch_remote_state(repo: str, branch: str, pull: int | None) -> RemoteState:
    repository = api.get_json(f"/repos/{repo}")
    remote_branch = api.find_json(f"/repos/{repo}/branches/{api.quote_segment(branch)}")
    rules = _fetch_rule_types(repo, branch)
    return RemoteState(
        repo=repository["full_name"],
        default_branch=repository["default_branch"],
        is_fork=repository["fork"],
        protected=bool(remote_branch and _has_classic_protection(remote_branch, rules)),
        rules=rules,
        pull=None if pull is None else _fetch_pull_head(repo, pull),
        head=remote_branch["commit"]["sha"] if remote_branch else None,
        is_writable=not repository["archived"]
        and repository.get("permissions", {}).get("push", True),
    )


def _has_classic_protection(branch: dict[str, Any], rules: tuple[str, ...]) -> bool:
    """`protected` is also true under any ruleset; `protection.enabled` is the classic rule alone.

    A `protected` that neither `rules` nor `protection.enabled` explains counts as classic.
    """
    is_enabled = branch.get("protection", {}).get("enabled", True)
    return bool(branch["protected"] and (is_enabled or not rules))


def _fetch_rule_types(repo: str, branch: str) -> tuple[str, ...]:
    path = f"/repos/{repo}/rules/branches/{api.quote_segment(branch)}"
    try:
        return tuple(rule["type"] for rule in api.iter_items(path))
    except RequestRejectedError as error:
        if error.status == 403 and "Upgrade to GitHub" in error.reason:
            return ()  # private repositories on the free plan have no rulesets
        raise


def _fetch_pull_head(repo: str, number: int) -> PullRequestHead:
    pull = api.get_json(f"/repos/{repo}/pulls/{number}")
    head = pull["head"]
    return PullRequestHead(
        pull["state"] == "open", head["repo"] and head["repo"]["full_name"], head["ref"]
    )
