"""Pull requests, their files and their reviews."""

from tests.fakes.github.routes import REPO, filter_and_sort, filter_by_state, get_by_id
from tests.fakes.github.routing import add_route, build_validation_error, require_found

PULL = REPO + "/pulls/{pull_number}"


def _get_pull(call, number):
    return require_found(next((pull for pull in call.repo.pulls if pull.number == number), None))


def _has_head(pull, head):
    """GitHub ignores a `head` that does not name the owner."""
    owner = pull.source and pull.source.name.partition("/")[0]
    return ":" not in head or head == f"{owner}:{pull.branch}"


@add_route("GET", REPO + "/pulls")
def list_pulls(call):
    matches = [
        pull
        for pull in filter_by_state(call, call.repo.pulls)
        if _has_head(pull, call.query.get("head", ""))
        and call.query.get("base") in (None, pull.base)
    ]
    direction = "asc" if call.query.get("sort") == "updated" else "desc"
    return [pull.to_pull_json() for pull in filter_and_sort(call, matches, direction)]


@add_route("POST", REPO + "/pulls")
def create_pull(call):
    fields = dict(call.body)
    branch, base = fields.pop("head").rpartition(":")[2], fields["base"]
    if call.repo.get_tip(branch) and not call.repo.run_git("rev-list", f"{base}..{branch}"):
        raise build_validation_error(
            "PullRequest", message=f"No commits between {base} and {branch}"
        )
    fields.pop("maintainer_can_modify", None)
    return 201, call.repo.open_pull(branch, by=call.user, **fields).to_full_json()


@add_route("GET", PULL)
def get_pull(call, pull_number):
    return _get_pull(call, pull_number).to_full_json()


@add_route("GET", PULL + "/files")
def list_files(call, pull_number):
    return _get_pull(call, pull_number).list_files()[:3000]


@add_route("GET", PULL + "/reviews")
def list_reviews(call, pull_number):
    return _get_pull(call, pull_number).reviews


@add_route("POST", PULL + "/reviews")
def add_review(call, pull_number):
    return _get_pull(call, pull_number).submit_review(by=call.user, **{"event": None} | call.body)


@add_route("GET", PULL + "/comments")
def list_review_comments(call, pull_number):
    return filter_and_sort(call, _get_pull(call, pull_number).review_comments)


@add_route("POST", PULL + "/comments/{comment_id}/replies")
def add_reply(call, pull_number, comment_id):
    parent = get_by_id(_get_pull(call, pull_number).review_comments, comment_id)
    return 201, parent.add_reply(call.body["body"], by=call.user)
