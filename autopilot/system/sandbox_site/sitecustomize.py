"""Makes `multiprocessing` work in a sandbox that denies Unix sockets.

Linux cannot allow a command's own Unix sockets without also opening the host's. This directory is
on `PYTHONPATH` in the sandbox, so the workspace's interpreter runs this file, in any version 3.
"""

from __future__ import annotations  # for interpreters before 3.14

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def _has_unix_sockets() -> bool:
    socket = __import__("socket")
    try:
        socket.socket(socket.AF_UNIX).close()
    except PermissionError:
        return False
    return True


def _replace_fork_server(module: Any) -> None:
    """`spawn` has the semantics of `forkserver`, and uses only pipes."""
    contexts, default = module._concrete_contexts, module._default_context
    if default._default_context is contexts.get("forkserver"):
        default._default_context = contexts["spawn"]
    contexts["forkserver"] = contexts["spawn"]


def _listen_on_loopback(module: Any) -> None:
    module.default_family = "AF_INET"


_PATCHES = {
    "multiprocessing.context": _replace_fork_server,
    "multiprocessing.connection": _listen_on_loopback,
}


class _PatchingFinder:
    """Patches on import, so that other programs do not pay for importing `multiprocessing`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _PATCHES or _has_unix_sockets():
            return None
        spec = PathFinder.find_spec(name, path)
        if spec:
            loader: Any = spec.loader
            execute_module = loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute_module(module)
                _PATCHES[name](module)

            loader.exec_module = execute_and_patch
        return spec


def _run_shadowed_module() -> None:
    """Run the `sitecustomize` that Python would have imported without this one."""
    directory = os.path.dirname(__file__)
    earlier_count = sys.path.index(directory) + 1 if directory in sys.path else 0
    later_paths = [path for path in sys.path[earlier_count:] if path != directory]
    spec = PathFinder.find_spec("sitecustomize", later_paths)
    if spec and spec.loader:
        module = type(sys)("sitecustomize")
        module.__file__ = spec.origin
        spec.loader.exec_module(module)


sys.meta_path.insert(0, _PatchingFinder())
_run_shadowed_module()
