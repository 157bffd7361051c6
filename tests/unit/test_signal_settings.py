"""Parsing `signals/NAME.md`."""

import pytest

from autopilot.settings.signals import signals


@pytest.mark.parametrize(
    ("front_matter", "problem"),
    [
        ("every: 15m", "it reads nothing"),
        ("source: imap\nhost: h\nuser: u", "needs password_env"),
        ("source: imap\nhost: example.org\nuser: u\npassword_env: P\ntls: off", "in clear"),
        ("tools: Read\ncommand: ls", "add `source: command`"),
        ("tools: Read\nevery: 15", "a.md:3: every: '15' is not a duration"),
        ("tools: Read\nevery: 0", "a.md:3: every: it must be a second or more"),
        ("source: gmail", "not one of imap, "),
        ("tools: Read\nevry: 1h", "the nearest is 'every'"),
    ],
)
def test_a_broken_signal_file_reports_its_error(home, front_matter, problem):
    home.write_file("signals/a.md", f"---\n{front_matter}\n---\n")
    assert problem in signals.list_problems()[0]


def test_a_signal_file_as_people_type_it_loads_like_a_clean_one(home):
    clean = (
        '---\ncron: "*/5 * * * *"\nevery: 90m\ntools: ["Bash(gh pr view:*)", "Read"]\n---\nAll.\n'
    )
    typed = "\ufeff---\nCron: */5 * * * *  # often\nevery: 1h30m\nmodel:\npaused: no\n"
    typed += "tools: [Bash(gh pr view:*), Read] # both\n---\nAll.\n"
    home.write_file("signals/clean.md", clean)
    (home.path / "signals/typed.md").write_bytes(typed.replace("\n", "\r\n").encode())
    clean_signal, typed_signal = signals.load_all().values()
    assert (clean_signal.settings, clean_signal.body) == (typed_signal.settings, typed_signal.body)


def test_an_optional_key_of_another_source_is_ignored(home):
    home.write_file("signals/a.md", "---\nsource: github\nfolder: Archive\n---\n")
    assert signals.list_problems() == []
    assert not hasattr(signals.load_required("a").settings, "mailbox")
