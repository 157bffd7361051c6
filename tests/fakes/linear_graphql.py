"""Just enough GraphQL for the Linear stand-in: selections, filters, paging and points.

It works on plain dicts, so it needs no schema. When LINEAR_SCHEMA names Linear's own, every
document and its variables are validated against that first.
"""

import base64
import math
import os
from datetime import datetime
from functools import cache
from pathlib import Path

import graphql
from graphql.execution.values import get_variable_values
from graphql.language import FieldNode, OperationDefinitionNode
from graphql.utilities import value_from_ast_untyped

_TYPES = {
    "RATELIMITED": "ratelimited",
    "AUTHENTICATION_ERROR": "authentication error",
    "FORBIDDEN": "forbidden",
    "GRAPHQL_VALIDATION_FAILED": "graphql error",
    "USAGE_LIMIT_EXCEEDED": "usage limit exceeded",
    "INTERNAL_SERVER_ERROR": "internal error",
}


class GraphQLError(Exception):
    def __init__(self, code, message, status=200, user_message=None):
        super().__init__(message)
        self.status, self.code = status, code
        extensions = {"code": code, "type": _TYPES.get(code, "invalid input")}
        extensions |= {"userError": status < 500, "userPresentableMessage": user_message or message}
        extensions |= {"statusCode": 429 if code == "RATELIMITED" else max(status, 400)}
        self.body = {"data": None, "errors": [{"message": message, "extensions": extensions}]}


def create_validation_error(user_message):
    return GraphQLError("INVALID_INPUT", "Argument Validation Error", user_message=user_message)


@cache
def load_schema(path):
    return graphql.build_schema(Path(path).read_text()) if path else None


SCHEMA = os.environ.get("LINEAR_SCHEMA")  # read now, because a home clears the environment


@cache
def _parse_document(text):
    document = graphql.parse(text)
    return document, graphql.validate(load_schema(SCHEMA), document) if SCHEMA else []


class Operation:
    def __init__(self, text, variables):
        document, errors = _parse_document(text)
        (self.root,) = [d for d in document.definitions if isinstance(d, OperationDefinitionNode)]
        self.fragments = {d.name.value: d for d in document.definitions if d is not self.root}
        self.name, self.variables = self.root.name.value, variables
        if SCHEMA and not errors:
            declared = self.root.variable_definitions or ()
            coerced = get_variable_values(load_schema(SCHEMA), declared, variables)
            errors = coerced if isinstance(coerced, list) else []
        if errors:
            raise GraphQLError("GRAPHQL_VALIDATION_FAILED", errors[0].message, 400)
        self.points = math.ceil(self._compute_points(self.root))

    def execute_operation(self, root):
        return self._select_fields(root, self.root)

    def _iter_fields(self, node):
        for element in node.selection_set.selections:
            if isinstance(element, FieldNode):
                yield element
            else:
                yield from self._iter_fields(self.fragments[element.name.value])

    def _get_arguments(self, field):
        given = field.arguments or ()
        values = {a.name.value: value_from_ast_untyped(a.value, self.variables) for a in given}
        return {name: value for name, value in values.items() if value is not graphql.Undefined}

    def _is_connection(self, field):
        return field.selection_set and any(
            f.name.value == "nodes" for f in self._iter_fields(field)
        )

    def _compute_points(self, node, size=1):
        total = 0
        for field in self._iter_fields(node):
            if not field.selection_set:
                total += 0.1
            elif self._is_connection(field):
                arguments = self._get_arguments(field)
                total += self._compute_points(
                    field, arguments.get("first", arguments.get("last", 50))
                )
            else:
                total += (size if field.name.value == "nodes" else 1) * (
                    1 + self._compute_points(field)
                )
        return total

    def _select_fields(self, value, node):
        if value is None or not node.selection_set:
            return value
        if isinstance(value, list):
            return [self._select_fields(element, node) for element in value]
        selected = {}
        for field in self._iter_fields(node):
            field_value, arguments = value[field.name.value], self._get_arguments(field)
            if field.name.value == "stateHistory":
                field_value = _paginate_oldest_first(field_value, **arguments)
            elif self._is_connection(field):
                field_value = _paginate_nodes(field_value, **arguments)
            elif callable(field_value):
                field_value = field_value(**arguments)
            selected[(field.alias or field.name).value] = self._select_fields(field_value, field)
        return selected


def _paginate_oldest_first(nodes, first=50, last=None):
    return {"nodes": nodes[-last:] if last else nodes[:first]}


def _paginate_nodes(
    nodes, first=50, last=None, after=None, filter=None, orderBy="createdAt", includeArchived=False
):
    if not 1 <= first <= 250:
        raise create_validation_error("first must be between 1 and 250")

    def get_sort_key(node):
        return f"{node[orderBy]} {node['id']}"

    nodes = [
        n
        for n in nodes
        if (includeArchived or not n.get("archivedAt")) and _matches_filter(n, filter)
    ]
    if after:
        nodes = [node for node in nodes if get_sort_key(node) < base64.b64decode(after).decode()]
    nodes.sort(key=get_sort_key, reverse=True)
    page = nodes[-last:] if last else nodes[:first]
    end = base64.b64encode(get_sort_key(page[-1]).encode()).decode() if page else None
    return {"nodes": page, "pageInfo": {"hasNextPage": len(nodes) > first, "endCursor": end}}


def _parse_time(text):
    try:
        return datetime.fromisoformat(text)
    except TypeError, ValueError:
        raise create_validation_error(f"{text!r} is not a date") from None


_OPERATORS = {
    "and": lambda value, parts: all(_matches_filter(value, part) for part in parts),
    "or": lambda value, parts: any(_matches_filter(value, part) for part in parts),
    "some": lambda values, part: any(_matches_filter(value, part) for value in values),
    "null": lambda value, expected: (value is None) == expected,
    "eq": lambda value, expected: value == expected,
    "neq": lambda value, expected: value != expected,
    "eqIgnoreCase": lambda value, expected: value.lower() == expected.lower(),
    "neqIgnoreCase": lambda value, expected: value.lower() != expected.lower(),
    "in": lambda value, expected: value in expected,
    "gte": lambda value, expected: _parse_time(value) >= _parse_time(expected),
    "lte": lambda value, expected: _parse_time(value) <= _parse_time(expected),
}


def _matches_filter(value, conditions):
    return all(
        _OPERATORS[name](value, part)
        if name in _OPERATORS
        else value and _matches_filter(value[name], part)
        for name, part in (conditions or {}).items()
    )
