"""The digest that detects a session launched by other code."""

from autopilot.sessions import launch_record
from autopilot.utils import paths


def test_the_code_digest_changes_with_a_source_file_and_not_with_bytecode(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "PACKAGE", tmp_path)
    digests = []
    for name in ("hooks/entry.py", "hooks/__pycache__/entry.pyc", "hooks/entry.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(str(len(digests)))
        digests.append(launch_record.get_code_digest.__wrapped__())
    assert digests[0] == digests[1] != digests[2]
