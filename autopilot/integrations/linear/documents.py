"""The mirror's GraphQL documents, and the structs for their replies.

Linear charges complexity points by requested page size: at most 10,000 per query and 3,000,000 per
hour. The poll therefore requests small pages, and only its follow-up queries request large ones.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import batched
from typing import Any

from autopilot.integrations.linear.client import LinearClient, Node, Page, UnavailableError

type Filter = dict[str, Any]
MAX_WATCHED_ISSUES = 50
MAX_WAITING_COMMENTS = 100
MAX_RELATIONS = 250


class Ref(Node, frozen=True):
    id: str


class Named(Node, frozen=True):
    id: str
    name: str


class User(Node, frozen=True):
    id: str
    name: str = ""
    email: str = ""


class Bot(Node, frozen=True):
    type: str


class State(Node, frozen=True):
    type: str
    id: str = ""
    name: str = ""

    @property
    def is_closed(self) -> bool:
        return self.type in ("completed", "canceled", "duplicate")


class StateSpan(Node, frozen=True):
    """A period that an issue spent in one state."""

    started_at: datetime
    state: State | None


class HistoryEntry(Node, frozen=True):
    """An entry in an issue's history, which omits the three minutes after creation."""

    updated_at: datetime
    actor: User | None
    bot_actor: Bot | None
    to_state_id: str | None = None
    from_project_id: str | None = None
    to_project_id: str | None = None
    to_title: str | None = None
    updated_description: bool | None = None
    description_updated_by: list[User] | None = None


class RelatedIssue(Node, frozen=True):
    id: str
    identifier: str
    archived_at: datetime | None
    state: State


class Relation(Node, frozen=True):
    type: str
    issue: RelatedIssue


class Issue(Node, frozen=True):
    id: str
    identifier: str
    url: str
    title: str
    description: str | None
    priority: float
    label_ids: list[str]
    created_at: datetime
    updated_at: datetime
    archived_at: datetime | None
    trashed: bool | None
    team: Ref
    state: State
    project: Named | None
    creator: User | None
    bot_actor: Bot | None
    state_history: Page[StateSpan]
    history: Page[HistoryEntry]
    inverse_relations: Page[Relation]

    @property
    def moved_at(self) -> datetime:
        return max((span.started_at for span in self.state_history.nodes), default=self.updated_at)


class Relations(Node, frozen=True):
    id: str
    inverse_relations: Page[Relation]


class Comment(Node, frozen=True):
    id: str
    issue_id: str
    body: str
    created_at: datetime
    edited_at: datetime | None
    user: User | None
    bot_actor: Bot | None
    external_user: Named | None
    synced_with: list[Ref] | None


class Attachment(Node, frozen=True):
    url: str
    title: str
    subtitle: str | None
    metadata: dict[str, Any]
    creator: Ref | None


class AttachmentId(Node, frozen=True):
    id: str
    url: str


class AttachmentIds(Node, frozen=True):
    attachments: Page[AttachmentId]


class IssueDetails(Node, frozen=True):
    """The fields that cost too many points to request for every issue in every poll."""

    id: str
    attachments: Page[Attachment]
    oldest: Page[Attachment]  # includes the source attachment
    history: Page[HistoryEntry]


class Team(Node, frozen=True):
    id: str
    key: str
    name: str
    visibility: str
    members: Page[Ref]  # at most one, excluding the API key's user
    triage_enabled: bool = True
    states: Page[State] = Page([])


class Teams(Node, frozen=True):
    viewer: Ref
    teams: Page[Team]
    users: Page[Ref]  # at most one, excluding the API key's user


class Poll(Teams, frozen=True):
    issues: Page[Issue]
    comments: Page[Comment]
    watched: Page[Issue] = Page([])
    waiting: Page[Ref] = Page([])


class MutationResult(Node, frozen=True):
    success: bool
    issue: Issue | None = None


_PAGE_INFO = "pageInfo { hasNextPage endCursor }"
_OTHER_USER = "(first: 1, filter: {app: {eq: false}, isMe: {eq: false}}) { nodes { id } }"
_TEAM = f"id key name visibility members{_OTHER_USER}"
_ACTOR = "updatedAt actor { id name email } botActor { type }"
_RELATIONS = f"nodes {{ type issue {{ id identifier archivedAt state {{ type }} }} }} {_PAGE_INFO}"
# Unlike every other connection, `stateHistory` is sorted oldest first.
_ISSUE = f"""
fragment issue on Issue {{
  id identifier url title description priority labelIds createdAt updatedAt archivedAt trashed
  team {{ id }} state {{ id name type }} project {{ id name }}
  creator {{ id name email }} botActor {{ type }}
  stateHistory(last: 3) {{ nodes {{ startedAt state {{ id name type }} }} }}
  history(first: 3, orderBy: updatedAt) {{
    nodes {{ toStateId fromProjectId toProjectId {_ACTOR} }}
  }}
  inverseRelations(first: 15) {{ {_RELATIONS} }}
}}"""
_COMMENT = """
fragment comment on Comment {
  id issueId body createdAt editedAt
  user { id name email } botActor { type } externalUser { id name } syncedWith { id }
}"""
_BY_UPDATE_TIME = "orderBy: updatedAt, includeArchived: true"

POLL = f"""
query Poll($team: ID!, $issues: IssueFilter!, $comments: CommentFilter!,
           $watched: [ID!]!, $nWatched: Int!, $waiting: [ID!]!, $nWaiting: Int!) {{
  viewer {{ id }} users{_OTHER_USER}
  teams(first: 1, filter: {{id: {{eq: $team}}}}) {{ nodes {{ {_TEAM} }} }}
  issues(first: 10, filter: $issues, {_BY_UPDATE_TIME}) {{ nodes {{ ...issue }} {_PAGE_INFO} }}
  comments(first: 25, filter: $comments, {_BY_UPDATE_TIME}) {{
    nodes {{ ...comment }} {_PAGE_INFO}
  }}
  watched: issues(first: $nWatched, filter: {{id: {{in: $watched}}}}, includeArchived: true) {{
    nodes {{ ...issue }}
  }}
  waiting: comments(first: $nWaiting, filter: {{id: {{in: $waiting}}}}, includeArchived: true) {{
    nodes {{ id }}
  }}
}}{_ISSUE}{_COMMENT}"""

TEAMS = f"""
query Teams($filter: TeamFilter!) {{
  viewer {{ id }} users{_OTHER_USER}
  teams(first: 20, filter: $filter) {{
    nodes {{ {_TEAM} triageEnabled states(first: 100) {{ nodes {{ id name type }} }} }}
  }}
}}"""

_ATTACHMENTS = "nodes { url title subtitle metadata creator { id } }"
_DETAILS = f"""
    attachments(first: 30) {{ {_ATTACHMENTS} }} oldest: attachments(last: 3) {{ {_ATTACHMENTS} }}
    history(first: 25, orderBy: updatedAt) {{
      nodes {{ {_ACTOR} toTitle updatedDescription descriptionUpdatedBy {{ id email }} }}
      {_PAGE_INFO}
    }}"""


def build_list_query(
    name: str, field: str, entity: str, page_size: int, selection: str, extra_arguments: str = ""
) -> str:
    """Build a query for `LinearClient.iter_nodes`."""
    arguments = f"first: {page_size}, after: $after, filter: $filter {extra_arguments}"
    return f"""query {name}($filter: {entity}Filter!, $after: String) {{
      page: {field}({arguments}) {{ nodes {{ {selection} }} {_PAGE_INFO} }} }}"""


def _build_mutation(name: str, selection: str = "") -> str:
    """`IssueCreate` calls `issueCreate` with an `IssueCreateInput`. Updates also take an id."""
    id_declaration, id_argument = (
        ("$id: String!, ", "id: $id, ") if name.endswith("Update") else ("", "")
    )
    return f"""mutation {name}({id_declaration}$input: {name}Input!) {{
      done: {name[0].lower()}{name[1:]}({id_argument}input: $input) {{ success {selection} }} }}"""


ISSUES = build_list_query("Issues", "issues", "Issue", 100, "...issue", _BY_UPDATE_TIME) + _ISSUE
COMMENTS = (
    build_list_query("Comments", "comments", "Comment", 250, "...comment", _BY_UPDATE_TIME)
    + _COMMENT
)
PROJECTS = build_list_query("Projects", "projects", "Project", 250, "id name")
LABELS = build_list_query("Labels", "issueLabels", "IssueLabel", 250, "id name")

CREATE_ISSUE = _build_mutation("IssueCreate", "issue { ...issue }") + _ISSUE
UPDATE_ISSUE = _build_mutation("IssueUpdate", "issue { ...issue }") + _ISSUE
CREATE_COMMENT = _build_mutation("CommentCreate")
UPSERT_ATTACHMENT = _build_mutation("AttachmentCreate")  # updates one with the same issue and URL
CREATE_STATE = _build_mutation("WorkflowStateCreate")
CREATE_PROJECT = _build_mutation("ProjectCreate")
CREATE_LABEL = _build_mutation("IssueLabelCreate")
UPDATE_TEAM = _build_mutation("TeamUpdate")
RESTORE_ISSUE = (
    "mutation IssueUnarchive($id: String!) { done: issueUnarchive(id: $id) { success } }"
)


def run_mutation(client: LinearClient, document: str, **variables: object) -> Issue | None:
    result = client.execute_document(document, dict[str, MutationResult], **variables)["done"]
    if not result.success:
        raise UnavailableError(
            "Linear reported a failed write without a reason; it will be retried"
        )
    return result.issue


def delete_attachment(client: LinearClient, issue_id: str, url: str) -> None:
    """Delete the issue's attachment with this `url`. Does nothing if there is none."""
    selection = "attachments(first: 250) { nodes { id url } }"
    mutation = """mutation AttachmentDelete($id: String!) {
      done: attachmentDelete(id: $id) { success } }"""
    for issue in _fetch_issue_fields(client, AttachmentIds, selection, [issue_id], 1):
        for attachment in issue.attachments.nodes:
            if attachment.url == url:
                run_mutation(client, mutation, id=attachment.id)


def fetch_issue_details(client: LinearClient, ids: list[str]) -> Iterator[IssueDetails]:
    return _fetch_issue_fields(client, IssueDetails, _DETAILS, ids, 40)


def fetch_relations(client: LinearClient, ids: list[str]) -> Iterator[Relations]:
    selection = f"inverseRelations(first: {MAX_RELATIONS}) {{ {_RELATIONS} }}"
    return _fetch_issue_fields(client, Relations, selection, ids, 10)


def _fetch_issue_fields[T](
    client: LinearClient, result_type: type[T], selection: str, ids: list[str], batch_size: int
) -> Iterator[T]:
    document = build_list_query(
        result_type.__name__, "issues", "Issue", batch_size, f"id {selection}", _BY_UPDATE_TIME
    )
    for batch in batched(ids, batch_size, strict=False):
        yield from client.iter_nodes(document, result_type, filter={"id": {"in": batch}})
