"""Issues, and what pull requests share with them: labels, comments, events and notifications."""

import re

from tests.fakes.github.routing import format_now


class Comment:
    def __init__(self, issue, body, by):
        self.issue, self.body, self.user = issue, body, by or issue.github.owner
        self.id = next(issue.github.ids)
        self.created_at = self.updated_at = format_now()

    def edit_fields(self, body):
        """As on GitHub, the REST object does not identify the editor."""
        self.body, self.updated_at = body, format_now()

    def to_json(self):
        return {
            "id": self.id,
            "node_id": f"N_{self.id}",
            "body": self.body,
            "user": self.user,
            "created_at": self.created_at,
            "updated_at": self.updated_at,
            "url": f"{self.issue.repo.api}/issues/comments/{self.id}",
            "html_url": f"{self.issue.html_url}#issuecomment-{self.id}",
            "issue_url": self.issue.api,
        }


class Issue:
    kind, subject_type = "issues", "Issue"

    def __init__(self, repo, title, body, by):
        self.repo, self.github = repo, repo.github
        self.title, self.body, self.user = title, body, by or repo.github.owner
        self.id, self.number = next(self.github.ids), max(repo.numbered, default=0) + 1
        self.state, self.closed_at = "open", None
        self.created_at = self.updated_at = format_now()
        self.labels, self.comments, self.assignees = [], [], []  # labels by name
        self.subscribers = {self.user: "author"}
        repo.numbered[self.number] = self
        self.record_post(body, self.user)

    @property
    def api(self):
        return f"{self.repo.api}/issues/{self.number}"

    @property
    def subject_url(self):
        return self.api

    @property
    def html_url(self):
        return f"{self.github.url}/{self.repo.name}/{self.kind}/{self.number}"

    @property
    def events(self):
        return [event for event in self.repo.events if event["issue"] is self]

    def to_json(self):
        return {
            "id": self.id,
            "node_id": f"N_{self.id}",
            "number": self.number,
            "title": self.title,
            "body": self.body or None,
            "user": self.user,
            "state": self.state,
            "labels": [self.repo.labels[name.lower()] for name in self.labels],
            "assignees": self.assignees,
            "comments": len(self.comments),
            "created_at": self.created_at,
            "updated_at": self.updated_at,
            "closed_at": self.closed_at,
            "url": self.api,
            "html_url": self.html_url,
            "repository_url": self.repo.api,
        }

    def record_event(self, event, by, **fields):
        self.updated_at = format_now()
        entry = {"id": next(self.github.ids), "event": event, "actor": by or self.github.owner}
        self.repo.events.append(entry | {"created_at": self.updated_at, "issue": self, **fields})

    def record_post(self, body, by):
        self.updated_at = format_now()
        self.subscribers.setdefault(by, "comment")
        for login in re.findall(r"(?<![\w`])@([\w-]+)", body or ""):
            if user := self.github.users.get(login):
                self.subscribers[user] = "mention"
                self.record_event("mentioned", user)  # its actor is whoever was mentioned
        self.notify_subscribers(by)

    def notify_subscribers(self, by):
        """Update each subscriber's thread in place, except that of the actor `by`."""
        for user, reason in self.subscribers.items():
            if user is not (by or self.github.owner):
                user.notifications[self] = {
                    "id": str(self.id),
                    "reason": reason,
                    "unread": True,
                    "updated_at": format_now(),
                    "repository": self.repo,
                    "subject": {
                        "title": self.title,
                        "url": self.subject_url,
                        "type": self.subject_type,
                    },
                }

    def add_comment(self, body, *, by=None):
        with self.github.lock:
            self.comments.append(comment := Comment(self, body, by))
            self.record_post(body, comment.user)
            return comment

    def edit_fields(self, *, title=None, body=None, by=None):
        """An edit of the body leaves no event."""
        with self.github.lock:
            if title not in (None, self.title):
                self.record_event("renamed", by, rename={"from": self.title, "to": title})
                self.title = title
            if body is not None:
                self.body, self.updated_at = body, format_now()

    def add_labels(self, *names, by=None):
        with self.github.lock:
            for label in map(self.repo.ensure_label, names):
                if label["name"] not in self.labels:
                    self.labels.append(label["name"])
                    self.record_event("labeled", by, label=label)

    def remove_label(self, name, *, by=None):
        with self.github.lock:
            label = self.repo.labels[name.lower()]
            self.labels.remove(label["name"])
            self.record_event("unlabeled", by, label=label)

    def assign_user(self, user, *, by=None):
        with self.github.lock:
            self.assignees.append(user)
            self.subscribers[user] = "assign"
            self.record_event("assigned", by, assignee=user, assigner=by or self.github.owner)
            self.notify_subscribers(by)

    def mark_closed(self, *, by=None):
        with self.github.lock:
            self.state, self.closed_at = "closed", format_now()
            self.record_event("closed", by)
            self.notify_subscribers(by)

    def mark_reopened(self, *, by=None):
        with self.github.lock:
            self.state, self.closed_at = "open", None
            self.record_event("reopened", by)
            self.notify_subscribers(by)
