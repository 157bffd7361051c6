"""The `alert.content` column. It is a separate module because importing msgspec is slow."""

from enum import StrEnum

import msgspec

from autopilot.utils.quoting import format_single_line


class AlertStatus(StrEnum):
    FIRING = "firing"
    RESOLVED = "resolved"


class AlertContent(msgspec.Struct, frozen=True, rename="camel"):
    """One alert. A firing notification can contain resolved alerts, so each has a `status`."""

    status: AlertStatus = AlertStatus.FIRING
    labels: dict[str, str] = {}
    annotations: dict[str, str] | None = None
    starts_at: str = ""
    ends_at: str = ""
    generator_url: str = msgspec.field(default="", name="generatorURL")
    fingerprint: str = ""
    # The number of alerts that the receiver's `max_alerts` removed from the notification.
    truncated_count: int = msgspec.field(default=0, name="leftOut")

    @property
    def is_firing(self) -> bool:
        return self.status == AlertStatus.FIRING

    @property
    def event(self) -> str:
        """An alert that fires again keeps its fingerprint, so `starts_at` names the episode."""
        return f"{self.status} {self.starts_at}"

    @property
    def title(self) -> str:
        name = self.labels.get("alertname") or "Alert"
        detail = (self.annotations or {}).get("summary") or self.labels.get("instance")
        return format_single_line(f"{name}: {detail}" if detail else name, 200)
