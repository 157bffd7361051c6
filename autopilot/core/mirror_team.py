"""The names by which a connector could reach the Linear team that mirrors the board."""

from autopilot.models import db


def list_team_names(team_name: str) -> list[str]:
    """Return the team's lower-case names. Uses raw SQL: each pass calls it once per session."""
    if not team_name:
        return []
    team = db.execute_sql(
        "SELECT key, title, uid FROM team WHERE name = ?", (team_name,)
    ).fetchone()
    return sorted({name.lower() for name in (team_name, *(team or ())) if name})
