"""A repository: a bare one on disk, with its labels, issues and pull requests."""

import subprocess
from fnmatch import fnmatchcase

from tests.fakes.github.issues import Issue
from tests.fakes.github.pulls import Pull
from tests.fakes.github.routing import build_validation_error


class Repo:
    default_branch = "main"
    fork = False
    private = False  # then even a fetch needs the token
    has_issues = True
    archived = False
    allows_check_runs = True  # False for a fine-grained token

    def __init__(self, github, name, files, **attributes):
        self.github, self.name, self.id = github, name, next(github.ids)
        self.protected = set()  # branches; only reported, as to an administrator who may bypass
        self.rules = {}  # branch pattern → rule types
        self.labels = {}  # by name in lower case
        self.numbered = {}  # issues and pull requests
        self.events = []
        self.check_runs, self.statuses = {}, {}  # by commit and name
        self.writers = []  # users with write access, apart from the owner
        vars(self).update(attributes)
        self.directory = github.home.root / "github" / f"{name}.git"
        self.directory.mkdir(parents=True)
        self.run_git("init", "-q", "--bare", "--template=", "-b", self.default_branch)
        self.commit_files(self.default_branch, files, "Start")

    @property
    def api(self):
        return f"{self.github.url}/repos/{self.name}"

    @property
    def issues(self):
        return [entry for entry in self.numbered.values() if not isinstance(entry, Pull)]

    @property
    def pulls(self):
        return [entry for entry in self.numbered.values() if isinstance(entry, Pull)]

    def to_json(self):
        owner, name = self.name.split("/")
        return {
            "id": self.id,
            "node_id": f"N_{self.id}",
            "name": name,
            "full_name": self.name,
            "owner": {"login": owner},
            "default_branch": self.default_branch,
            "fork": self.fork,
            "private": self.private,
            "archived": self.archived,
            "has_issues": self.has_issues,
            "url": self.api,
            "html_url": f"{self.github.url}/{self.name}",
        }

    def get_rule_types(self, branch):
        applying = (kinds for pattern, kinds in self.rules.items() if fnmatchcase(branch, pattern))
        return [kind for kinds in applying for kind in kinds]

    def run_git(self, *arguments, input=None):
        command = ["git", "--git-dir", self.directory, *arguments]
        return subprocess.check_output(command, env=self.github.home.env, input=input, text=True)

    def list_branches(self):
        """Name → commit."""
        lines = self.run_git(
            "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads"
        )
        return dict(map(str.split, lines.splitlines()))

    def get_tip(self, branch):
        return self.list_branches().get(branch)

    def read_file(self, reference, path):
        return self.run_git("show", f"{reference}:{path}")

    def commit_files(self, branch, files, message="Change"):
        """Push a commit. A new branch starts at the default branch, and a text of None deletes."""

        def format_data(text):
            return f"data {len(text.encode())}\n{text}\n"

        with self.github.lock:
            parent = self.get_tip(branch) or self.get_tip(self.default_branch)
            stream = f"commit refs/heads/{branch}\ncommitter Author <author@example.com> now\n"
            stream += format_data(message) + (f"from {parent}\n" if parent else "")
            for path, text in files.items():
                stream += (
                    f"D {path}\n" if text is None else f"M 644 inline {path}\n{format_data(text)}"
                )
            self.run_git("fast-import", "--quiet", "--date-format=now", input=stream)
            self.follow_branches()
            return self.get_tip(branch)

    def follow_branches(self):
        for pull in self.pulls:
            pull.follow_branch()

    def ensure_label(self, name, color="ededed", description=None):
        label = {"id": next(self.github.ids), "name": name, "color": color}
        return self.labels.setdefault(name.lower(), label | {"description": description})

    def open_issue(self, title, body="", *, by=None, labels=()):
        with self.github.lock:
            issue = Issue(self, title, body, by)
            issue.add_labels(*labels, by=by)
            return issue

    def open_pull(self, branch, files=None, *, title="A change", body="", by=None, **fields):
        """`files` are committed first. `fields`: `draft`, `base`, the `fork` with the branch."""
        with self.github.lock:
            source = fields.get("fork") or self
            if files:
                if source is not self and not source.get_tip(branch):
                    source.run_git("fetch", "-q", self.directory, f"{self.default_branch}:{branch}")
                source.commit_files(branch, files, title)
            if not source.get_tip(branch):
                raise build_validation_error("PullRequest", "invalid", field="head")
            for pull in self.pulls:
                if (pull.state, pull.source, pull.branch) == ("open", source, branch):
                    head = f"{source.name.partition('/')[0]}:{branch}"
                    raise build_validation_error(
                        "PullRequest", message=f"A pull request already exists for {head}."
                    )
            return Pull(self, title, body, by, branch, **fields)
