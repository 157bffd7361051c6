"""The automations' labels on GitHub. Every function is idempotent."""

from collections.abc import Collection, Mapping

from autopilot.integrations import github
from autopilot.integrations.github.issues import GitHubIssue
from autopilot.models.automation_notes import LabelRole
from autopilot.settings.automations import PollingSettings

_COLORS_AND_DESCRIPTIONS = frozendict(
    {
        LabelRole.READY: ("0e8a16", "An agent may work this issue"),
        LabelRole.WORKING: ("fbca04", "An agent is working on this"),
        LabelRole.IN_REVIEW: ("1d76db", "A pull request is open for this"),
        LabelRole.AUTHORED: ("5319e7", "An agent wrote this pull request"),
        LabelRole.RESPOND: ("0e8a16", "An agent answers the feedback on this pull request"),
        LabelRole.BLOCKED: ("b60205", "An agent could not finish"),
        LabelRole.PUNTED: ("d93f0b", "An agent needs a person's decision"),
        LabelRole.SKIP: ("cccccc", "Do not review this pull request"),
        LabelRole.RE_REVIEW: ("0e8a16", "Review this pull request again"),
        LabelRole.SMALL: ("c2e0c6", "Under 60 changed lines"),
        LabelRole.MEDIUM: ("fef2c0", "Under 400 changed lines"),
        LabelRole.LARGE: ("f9d0c4", "400 changed lines or more"),
    }
)


def get_label_names(settings: PollingSettings) -> dict[LabelRole, str]:
    return {role: getattr(settings, role) for role in LabelRole if hasattr(settings, role)}


def create_label(repo: str, role: LabelRole, names: Mapping[LabelRole, str]) -> str:
    """Create the label for `role` if it is missing, and return its name."""
    name = names.get(role, role.value)
    github.ensure_label(repo, name, *_COLORS_AND_DESCRIPTIONS[role])
    return name


def update_labels(
    remote: GitHubIssue,
    names: Mapping[LabelRole, str],
    *,
    add: Collection[LabelRole] = (),
    remove: Collection[LabelRole] = (),
) -> None:
    present = {label["name"].casefold() for label in github.get_json(remote.path)["labels"]}
    if missing := [role for role in add if names.get(role, role).casefold() not in present]:
        labels = [create_label(remote.repo, role, names) for role in missing]
        github.post_json(f"{remote.path}/labels", labels=labels)
    for role in remove:
        if role not in add and names[role].casefold() in present:
            github.delete_resource(f"{remote.path}/labels/{github.quote_segment(names[role])}")
