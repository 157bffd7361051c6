"""Unit tests run in this process alone, so they need no installed program."""

import subprocess

import croniter  # noqa: F401  (its import runs `file`, if that is installed)
import pytest


@pytest.fixture(autouse=True)
def forbid_subprocesses(monkeypatch):
    def fail_to_spawn(self, arguments, *_, **__):
        self._child_created = False  # read by `Popen.__del__`
        pytest.fail(f"a unit test ran {arguments!r}; move it to tests/integration")

    monkeypatch.setattr(subprocess.Popen, "__init__", fail_to_spawn)
