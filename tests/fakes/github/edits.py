"""Edit histories, which only GraphQL shows. The schema is the part of GitHub's that we ask for."""

from graphql import build_schema, graphql_sync

from tests.fakes.github import routes
from tests.fakes.github.routing import add_route, format_now

SCHEMA = build_schema("""
    interface Node { id: ID! }
    interface Actor { login: String! }
    interface Comment { body: String!, userContentEdits(first: Int): UserContentEditConnection }
    type User implements Actor { login: String!, databaseId: Int }
    type Bot implements Actor { login: String!, databaseId: Int }
    type UserContentEdit { editedAt: String!, deletedAt: String, diff: String, editor: Actor }
    type UserContentEditConnection { nodes: [UserContentEdit] }
    type IssueComment implements Node & Comment {
        id: ID!, body: String!, userContentEdits(first: Int): UserContentEditConnection
    }
    type Query { nodes(ids: [ID!]!): [Node]! }
""")


def edit_body(resource, body, *, by):
    """Changes the body of an issue, a comment or a review. The first edit records the original."""

    def build_version(text, user, at):
        editor = {"__typename": "User", "login": user.login, "databaseId": user.id}
        return {"editedAt": at, "deletedAt": None, "diff": text, "editor": editor}

    edits = vars(resource).setdefault(
        "edits", [build_version(resource.body, resource.user, resource.created_at)]
    )
    edits.insert(0, build_version(body, by, format_now()))
    resource.edit_fields(body=body)


@add_route("PATCH", routes.REPO + "/issues/comments/{comment_id}")
def edit_comment(call, comment_id):
    comments = (comment for issue in call.repo.numbered.values() for comment in issue.comments)
    edit_body(edited := routes.get_by_id(comments, comment_id), call.body["body"], by=call.user)
    return edited


def _iter_posts(github):
    for repo in github.repos.values():
        for issue in repo.numbered.values():
            yield from (issue, *issue.comments)
            yield from (*getattr(issue, "reviews", ()), *getattr(issue, "review_comments", ()))


@add_route("POST", "/graphql")
def run_query(call):
    resources = {f"N_{resource.id}": resource for resource in _iter_posts(call.github)}

    def resolve_node(name):
        if name not in resources:
            return LookupError(f"Could not resolve to a node with the global id of '{name}'")
        edits = getattr(resources[name], "edits", [])
        return {
            "__typename": "IssueComment",
            "body": resources[name].body,
            "userContentEdits": lambda info, first: {"nodes": edits[:first]},
        }

    def resolve_nodes(info, ids):
        assert len(ids) <= 100, "GitHub takes at most 100 ids"
        return list(map(resolve_node, ids))

    variables = call.body["variables"]
    return graphql_sync(
        SCHEMA, call.body["query"], {"nodes": resolve_nodes}, None, variables
    ).formatted
