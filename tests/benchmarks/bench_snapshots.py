"""Snapshots of a repository with 30,000 files, beside `git status` there."""

import statistics
import time

from autopilot.sessions.snapshots import boundaries
from tests.benchmarks.measuring import Row, command_ms
from tests.support.home import Home, activate_home
from tests.support.snapshots import prepare_task


def measure(file_count=30_000):
    with activate_home(Home()) as home:
        home.run_git(home.root, "config", "--global", "gc.auto", "0")
        names = [f"src/{n // 1000}/{n // 20}/file{n}.py" for n in range(file_count)]
        repo = home.create_repo(files={name: f"# {name}\n" * 20 for name in names})
        home.run_git(repo, "gc", "--quiet")
        start = time.perf_counter()
        workspace = prepare_task(repo)
        yield Row(f"First snapshot, {file_count:,} files", time.perf_counter() - start, "s")

        durations = []
        for number in range(11):
            for name in names[:10]:
                (repo / name).write_text(f"# Edit {number}\n")
            start = time.perf_counter()
            boundaries.record_turn_start(workspace)
            durations.append(1000 * (time.perf_counter() - start))
            boundaries.record_turn_end(workspace)
        baseline_ms = command_ms(["git", "-C", repo, "status"], home.env)
        yield Row(
            f"Snapshot before a later turn, 10 of {file_count:,} files changed",
            statistics.median(durations),
            "ms",
            3 * baseline_ms,
            f"`git status`: {baseline_ms:.0f} ms",
        )
