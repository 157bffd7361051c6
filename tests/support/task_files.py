"""Writing task files and reading the resulting queue."""

from autopilot.core.queries.issues import list_issues
from autopilot.sessions.tasks import file_sync


def format_task(prompt, **fields):
    lines = {"prompt": prompt, "working_dir": "~/", **fields}
    return "".join(f"{key}: {value}\n" for key, value in lines.items())


def write_task_file(home, *documents, name="a"):
    home.write_file(f"tasks/{name}.yaml", "---\n".join(documents))
    return file_sync.sync_task_files()


def list_queued_titles():
    return [row.title for row in list_issues(["start"])]
