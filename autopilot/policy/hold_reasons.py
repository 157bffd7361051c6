from enum import StrEnum


class HoldReason(StrEnum):
    """Why work is on hold. The values are stored and displayed."""

    PAUSED = "paused"
    BUDGET = "budget"
    DISK = "disk"
    INCOMPATIBLE = "incompatible"
    USAGE_LIMIT = "usage limit"
    OVERLOAD = "overload"
    OFFLINE = "offline"
    LOGIN = "login"
    BALANCE = "balance"
