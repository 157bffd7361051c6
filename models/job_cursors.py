"""The `Job.cursor` structs that recovery shares with the jobs that own them."""

import msgspec


class NotifyCursor(msgspec.Struct):
    history_id: int = msgspec.field(name="history", default=0)  # the last row that was processed


class ServedSlots(msgspec.Struct):
    """The part of a schedule's cursor that the receipts keep."""

    served: str = ""  # the timestamp up to which its slots have run
    cron: str | None = None
