"""Checking that an agent's Linux sandbox can run a command.

That sandbox has two stages: bubblewrap, then a helper that creates a nested user namespace to apply
a seccomp filter. Ubuntu's AppArmor policy blocks the first on 24.04 and the second on later
releases. The agent starts in both cases and then fails every command, so the probe runs both.
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from autopilot.system import process
from autopilot.utils import paths
from autopilot.utils.errors import AutopilotError
from autopilot.utils.file_versions import get_file_version

TIMEOUT_SECONDS = 30
APPARMOR_DIRECTORY = Path("/etc/apparmor.d")
_KERNEL_SETTINGS = (
    "/proc/sys/kernel/random/boot_id",
    "/proc/sys/kernel/apparmor_restrict_unprivileged_userns",
    "/proc/sys/kernel/unprivileged_userns_clone",
    "/proc/sys/user/max_user_namespaces",
)
_SECOND_STAGE = ("unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount", "true")


def probe_sandbox(bwrap: str, *, weaker_nested: bool = False) -> str | None:
    """Return `cause; remedy` if a sandboxed command fails, or None if it runs.

    `weaker_nested` is the sandbox mode for containers, which mounts no new `/proc`.
    """
    command = [bwrap, "--new-session", "--die-with-parent", "--unshare-user", "--unshare-net"]
    command += ["--unshare-pid", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev"]
    command += ["--bind", "/proc", "/proc"] if weaker_nested else ["--proc", "/proc"]
    if os.getuid() == 0:  # mapping uid 0 into a namespace requires this capability
        command += ["--cap-add", "CAP_SETFCAP"]
    environment = {"PATH": os.environ.get("PATH", os.defpath)}
    result = process.run_command(
        [*command, *_SECOND_STAGE], env=environment, timeout=TIMEOUT_SECONDS
    )
    if not result.code:
        return None
    output = " ".join(result.get_tail(200).replace(";", ",").split()) or f"exit code {result.code}"
    return f"the sandbox cannot run commands ({output}); {_describe_remedy(bwrap)}"


def _describe_remedy(bwrap: str) -> str:
    if not APPARMOR_DIRECTORY.is_dir():
        return (
            "allow nested user namespaces: check the sysctls user.max_user_namespaces and "
            "kernel.unprivileged_userns_clone, or on Ubuntu give bwrap an AppArmor profile"
        )
    steps = []
    if (stock := APPARMOR_DIRECTORY / "bwrap-userns-restrict").exists():
        steps += [
            f"sudo ln -sf {stock} {APPARMOR_DIRECTORY}/disable/",
            f"sudo apparmor_parser -R {stock}",
        ]
    profile = f"profile bwrap {os.path.realpath(bwrap)} flags=(unconfined) {{ userns, }}"
    steps += [
        f"echo 'abi <abi/4.0>, {profile}' | sudo tee {APPARMOR_DIRECTORY}/bwrap",
        f"sudo apparmor_parser -r {APPARMOR_DIRECTORY}/bwrap",
    ]
    return f"let bwrap create user namespaces under AppArmor: `{' && '.join(steps)}`"


def require_sandbox(*, weaker_nested: bool = False) -> None:
    """Raise unless the sandbox works. A success is cached until a reboot or a policy change."""
    if sys.platform != "linux":
        return
    if not ((bwrap := shutil.which("bwrap")) and shutil.which("socat")):
        raise AutopilotError("the sandbox is missing; run: sudo apt-get install bubblewrap socat")
    inputs: list[object] = [
        weaker_nested,
        bwrap,
        get_file_version(bwrap),
        get_file_version(str(APPARMOR_DIRECTORY)),
    ]
    for setting in _KERNEL_SETTINGS:
        with suppress(OSError):
            inputs.append(Path(setting).read_text())
    cache_key = json.dumps(inputs)
    cache_file = paths.ensure_state_directory() / "sandbox-probe.json"
    if cache_file.exists() and cache_file.read_text() == cache_key:
        return
    if failure := probe_sandbox(bwrap, weaker_nested=weaker_nested):
        raise AutopilotError(failure)
    cache_file.write_text(cache_key)
