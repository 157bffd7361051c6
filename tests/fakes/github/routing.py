"""Routes, named by their paths in GitHub's OpenAPI description, and the check against it."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from openapi_schema_validator import OAS30Validator

DESCRIPTION = Path(__file__).parents[3] / ".tools/github-openapi.json"
ROUTES = []


class Failure(Exception):
    def __init__(self, status, message, *errors, headers=None):
        self.status, self.headers = status, headers or {}
        self.body = {"message": message, "status": str(status)}
        if errors:
            self.body["errors"] = list(errors)


def require_found(resource):
    if resource is None:
        raise Failure(404, "Not Found")
    return resource


def build_validation_error(resource, code="custom", **fields):
    return Failure(422, "Validation Failed", {"resource": resource, "code": code, **fields})


def format_now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass
class Call:
    """One request. `status` is that of its reply."""

    github: object
    method: str
    path: str
    query: dict
    body: object
    headers: object
    at: float
    user: object = None
    repo: object = None
    status: int | None = None


def add_route(method, template):
    """The function gets the Call, and the path's values other than the repository's.

    It returns the body, or a status and the body. A list is paged.
    """

    def build_group(name):
        if name[1] in ("branch", "path", "ref", "basehead"):
            return f"(?P<{name[1]}>.+)"
        return f"(?P<{name[1]}>{'[0-9]+' if name[1].endswith(('_number', '_id')) else '[^/]+'})"

    def register_route(function):
        ROUTES.append(
            (method, re.compile(re.sub(r"{(\w+)}", build_group, template)), template, function)
        )
        return function

    return register_route


def resolve_route(call):
    for method, pattern, template, function in reversed(ROUTES):
        if method == call.method and (match := pattern.fullmatch(call.path)):
            values = {
                name: int(text) if name.endswith(("_number", "_id")) else unquote(text)
                for name, text in match.groupdict().items()
            }
            return template, function, values
    return None


@cache
def _load_description():
    assert DESCRIPTION.exists(), "run scripts/fetch_github_description.sh, as `make test` does"
    return json.loads(DESCRIPTION.read_bytes())


def _list_schema_errors(schema, value):
    validator = OAS30Validator(schema | {"components": _load_description()["components"]})
    return [error.message for error in validator.iter_errors(value)]


def list_violations(call, template):
    """Return the request's violations of the OpenAPI description."""
    if template == "/graphql":  # it has a schema of its own
        return []
    operation = _load_description()["paths"][template][call.method.lower()]
    shared = _load_description()["components"]["parameters"]
    parameters = [
        shared[entry["$ref"].rpartition("/")[2]] if "$ref" in entry else entry
        for entry in operation.get("parameters", ())
    ]
    known = {entry["name"]: entry["schema"] for entry in parameters if entry["in"] == "query"}
    problems = [f"unknown parameter {name}" for name in call.query if name not in known]
    for name in call.query.keys() & known.keys():
        text = call.query[name]
        typed = known[name].get("type") in ("integer", "boolean")
        problems += _list_schema_errors(known[name], json.loads(text) if typed else text)
    if call.body is not None:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        problems += _list_schema_errors(schema, call.body)
        fields = schema.get("properties")
        problems += [f"unknown field {name}" for name in call.body if fields and name not in fields]
    if call.headers.get("X-GitHub-Api-Version") != "2022-11-28":
        problems.append("the API's version is not pinned")
    return problems
