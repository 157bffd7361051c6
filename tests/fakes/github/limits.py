"""GitHub's quota and its secondary limits, for one user, on the wall clock."""

from tests.fakes.github.routing import Failure

QUOTA = 5000
SECONDARY = "You have exceeded a secondary rate limit. Please wait a few minutes."


class Limits:
    def __init__(self):
        self.used, self.reset = 0, 0
        self.breaches = 0
        self._points, self._creations = [], []

    def get_headers(self):
        return {
            "X-RateLimit-Limit": QUOTA,
            "X-RateLimit-Remaining": max(QUOTA - self.used, 0),
            "X-RateLimit-Reset": self.reset,
        }

    def admit_request(self, method, at):
        if at >= self.reset:
            self.used, self.reset = 0, int(at) + 3600
        self._points = [past for past in self._points if past > at - 60]
        self._points += [at] * (1 if method == "GET" else 5)
        self._creations = [past for past in self._creations if past > at - 3600]
        this_minute = sum(past > at - 60 for past in self._creations)
        if self.used >= QUOTA:
            self._reject_request("API rate limit exceeded for user.")
        if len(self._points) > 900:
            self._reject_request(SECONDARY, {"Retry-After": 60})
        if method == "POST":
            if this_minute >= 80 or len(self._creations) >= 500:
                self._reject_request(SECONDARY)
            self._creations.append(at)

    def _reject_request(self, message, headers=None):
        self.breaches += 1
        raise Failure(403, message, headers=headers)
