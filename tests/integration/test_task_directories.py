"""Tasks whose directories overlap run one at a time."""

import pytest

from autopilot.sessions.tasks.creation import add_issue
from tests.support.fake_agent import get_statuses


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("app", "app/sub/deep", "start"),
        ("app/sub", "app", "start"),
        ("app", "link/sub", "start"),
        ("app", "app-two", "working"),
        ("app/sub", "app/other", "working"),
    ],
)
def test_a_task_waits_for_one_above_or_below_it(home, fake_agents, first, second, expected):
    (home.user / "app").mkdir()
    (home.user / "link").symlink_to("app")
    for name in (first, second):
        (home.user / name).mkdir(parents=True, exist_ok=True)
        add_issue("Work", directory=str(home.user / name))
    assert get_statuses() == ["working", expected]
