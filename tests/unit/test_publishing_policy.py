import pytest

from autopilot.policy.publishing import (
    PullRequestHead,
    RemoteState,
    get_branch_name_refusal,
    get_push_refusal,
    parse_repository,
)


@pytest.mark.parametrize(
    "branch",
    [
        *("main", "Master", "HEAD", "release/1/2", "refs/heads/x", "-f", "+x", "a:main", "a..b"),
        *("a.lock", "a b", "a\n", "", "a//b", "é", "x" * 201),
    ],
)
def test_reserved_and_tricky_names_are_never_pushed(branch):
    assert get_branch_name_refusal(branch)


def test_an_allow_list_crosses_slashes():
    assert not get_branch_name_refusal("autopilot/issue-7/2", "autopilot/*")
    assert get_branch_name_refusal("autopilots/issue-7", "autopilot/*")


@pytest.mark.parametrize(
    ("address", "repo"),
    [
        ("https://github.com/acme/app", "acme/app"),
        ("https://me:secret@github.com/acme/app.js.git/", "acme/app.js"),
        ("git@github.com:acme/app.git", "acme/app"),
        ("git@github.com:123/app.git", "123/app"),
        ("git@github.com-work:acme/app.git", "acme/app"),
        ("ssh://git@ssh.github.com:443/acme/app.git", "acme/app"),
        ("https://github.com.example.com/acme/app", None),
        ("https://example.com/github.com/acme/app", None),
        ("https://github.com/acme/..", None),
        ("/srv/acme/app.git", None),
    ],
)
def test_the_repository_is_read_from_an_origin_on_github_alone(address, repo):
    assert parse_repository(address, "github.com") == repo


def test_a_rule_that_covers_every_branch_does_not_stop_a_push():
    assert not get_push_refusal(
        "acme/app", "x", RemoteState("Acme/App", "main", rules=("non_fast_forward",))
    )


def test_a_pull_request_is_from_a_fork_when_its_head_is_in_another_repository():
    def get_refusal(head_repo):
        pull = PullRequestHead(True, head_repo, "x")
        return get_push_refusal(
            "acme/app", "x", RemoteState("acme/app", "main", is_fork=True, pull=pull)
        )

    assert not get_refusal("acme/app")
    assert "fork" in get_refusal("stranger/app") and "fork" in get_refusal(None)
