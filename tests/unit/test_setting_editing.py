"""Editing `autopilot.yaml`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autopilot.settings import editing
from autopilot.settings.config import get_config
from autopilot.utils.errors import AutopilotError

WRITTEN = """\
# Mine.
owner: "A # B"   # as prompts call me
# port: 7878
notify:
  # the phone
  - ntfy://one  # old

  - ntfy://two
max_turns: 5
"""


def test_set_changes_one_value_and_keeps_every_comment(home):
    file = home.write_file("autopilot.yaml", WRITTEN)
    for key, value in {"owner": "C", "port": "0", "notify": "a://b", "max_turns": ""}.items():
        editing.set_setting(key, value)
    assert file.read_text().splitlines() == [
        "# Mine.",
        "owner: C   # as prompts call me",
        "# port: 7878",
        "port: 0",
        "notify: a://b",
        "# the phone",
        "# old",
    ]
    assert (get_config().notify, get_config().max_turns) == (("a://b",), 20)


@given(st.text(st.characters(exclude_categories=("C", "Zl", "Zp")), min_size=1).map(str.strip))
def test_any_text_reads_back_as_it_was_set(home, text):
    editing.set_setting("owner", text)
    assert get_config().owner == text


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ("hang_timeout", "10", "not a duration"),
        ("max_turns", "201", "<= 200"),
        ("skip_permissions", "maybe", "neither true nor false"),
        ("webhook_url", "hooks.example.com", "https://"),
        ("hang_timout", "5m", "the nearest is 'hang_timeout'"),
    ],
)
def test_a_bad_setting_is_refused_and_nothing_is_written(home, key, value, error):
    file = home.write_file("autopilot.yaml", WRITTEN)
    with pytest.raises(AutopilotError, match=error):
        editing.set_setting(editing.require_known_key(key), value)
    assert file.read_text() == WRITTEN


def test_set_repairs_an_invalid_line_and_names_any_other(home):
    home.write_file("autopilot.yaml", "owner: Me\nport: many\n")
    with pytest.raises(AutopilotError, match=r"autopilot\.yaml:2"):
        editing.set_setting("owner", "You")
    editing.set_setting("port", "1")
    assert (get_config().owner, get_config().port) == ("Me", 1)
