"""The state of the Linear mirror. All of it can be rebuilt from Linear and the other tables."""

from enum import StrEnum

import peewee as pw

from autopilot.models.database import Table
from autopilot.models.fields import OptionalEnumField, OptionalTimeField, StructField
from autopilot.models.issue import Issue, IssueStatus
lazy from autopilot.models.mirror_values import SeenValues, SendingValues


class RemovalReason(StrEnum):
    """Why an issue is no longer active in the team."""

    ARCHIVED = "archived"
    TRASHED = "trashed"
    DELETED = "deleted"
    TRANSFERRED = "moved to another team"


RESTORABLE = (RemovalReason.ARCHIVED, RemovalReason.TRASHED)


class Team(Table):
    """The Linear team that mirrors the board. The table has at most one row."""

    uid = pw.TextField()
    name = pw.TextField()  # the value of the `linear_team` setting
    key = pw.TextField()
    title = pw.TextField(default="")  # the display name in Linear
    owner = pw.TextField()  # the id of the API key's user
    shared = pw.BooleanField()  # other users can read the team

    # Local name → Linear id. An entry survives a rename in Linear.
    statuses = StructField(lambda: dict[IssueStatus, str])
    projects = StructField(lambda: dict[str, str])
    labels = StructField(lambda: dict[str, str])
    refreshed_at = OptionalTimeField()

    connected_at = OptionalTimeField()  # the end of the first complete poll
    read_until = OptionalTimeField()  # the poll's cursor, by Linear's clock
    history_id = pw.IntegerField(default=0)  # the last `History` row that the outbox has scanned
    full_at = OptionalTimeField()  # when the plan's issue quota last rejected an issue

    class Meta:
        table_name = "team"

    @classmethod
    def find_by_name(cls, name: str) -> Team | None:
        team: Team | None = cls.get_or_none(cls.name == name)
        return team


class Mirror(Table):
    """The synchronisation state of one issue, whose id in Linear is `Issue.uid`."""

    issue = pw.ForeignKeyField(Issue)
    issue_id: int
    team = pw.TextField(null=True)  # `Team.uid`, once the issue exists in Linear
    gone = OptionalEnumField(RemovalReason)
    dirty = pw.BooleanField(default=False)  # writes may be pending
    checked_at = OptionalTimeField()

    seen = StructField(lambda: SeenValues)
    sending = StructField(lambda: SendingValues)
    failures = pw.IntegerField(default=0)  # consecutive failed writes
    error = pw.TextField(default="")
    not_before = OptionalTimeField()
    refused = StructField(lambda: dict[str, str])  # write name → Linear's error message
    comment_id = pw.IntegerField(default=0)  # the last comment that was sent
    links = StructField(lambda: dict[str, str])  # URL → digest of the attachment that was sent

    class Meta:
        table_name = "mirror"
