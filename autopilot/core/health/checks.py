"""The result of one `doctor` check. Agents and sources return these from their own checks."""

import os
import shutil
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    remedy: str = ""
    optional: bool = False  # a failure is a suggested next step, and `doctor` still exits with 0

    @classmethod
    def from_error(cls, name: str, message: str, *, optional: bool = False) -> Self:
        """Return a failed check for `message`, which has the form `cause; remedy`."""
        detail, _, remedy = message.partition("; ")
        return cls(name, False, detail, remedy, optional)

    @property
    def is_error(self) -> bool:
        return not (self.ok or self.optional)


def check_program(program: str, search_path: str | None, install_command: str) -> Check:
    """Look for `program` on `search_path`, which is the PATH of the engine."""
    name = os.path.basename(program)
    if path := shutil.which(os.path.expanduser(program), path=search_path):
        return Check(name, True, path)
    if shutil.which(program):
        return Check(name, False, "not on the service's PATH", "autopilot service install")
    return Check(name, False, "not found", install_command)
