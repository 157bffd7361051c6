"""GitHub's REST API."""

from autopilot.integrations.github.account import get_origin_repository
from autopilot.integrations.github.api import (
    delete_resource,
    find_json,
    get_json,
    get_viewer,
    iter_items,
    patch_json,
    post_json,
    quote_segment,
    refresh_json,
    run_graphql,
)
from autopilot.integrations.github.errors import (
    SSO_REMEDY,
    NonFastForwardError,
    RateLimitError,
    RequestRejectedError,
)
from autopilot.integrations.github.posts import (
    append_marker,
    ensure_label,
    find_post,
    format_marker,
    post_once,
)
from autopilot.integrations.github.transfer import fetch_commit, push_commit

__all__ = [
    "SSO_REMEDY",
    "NonFastForwardError",
    "RateLimitError",
    "RequestRejectedError",
    "append_marker",
    "delete_resource",
    "ensure_label",
    "fetch_commit",
    "find_json",
    "find_post",
    "format_marker",
    "get_json",
    "get_origin_repository",
    "get_viewer",
    "iter_items",
    "patch_json",
    "post_json",
    "post_once",
    "push_commit",
    "quote_segment",
    "refresh_json",
    "run_graphql",
]
