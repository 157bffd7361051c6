from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autopilot.policy import hosts
from autopilot.policy.registries import extract_urls, get_endpoint, remove_credentials
from autopilot.sessions.workspaces.dependencies import find_projects
from autopilot.settings.fields import InvalidValueError
from autopilot.settings.workstreams import parse_workstream


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('      "resolved": "https://a.example/x.tgz",', ["a.example"]),
        ('  resolved "https://a.example:8443/x.tgz#abc"', ["a.example:8443"]),
        ("    resolution: {integrity: x, tarball: http://localhost:81/x.tgz}", ["127.0.0.1:81"]),
        ('source = { registry = "https://a.example/simple" }', ["a.example"]),
        ('    { url = "https://user:password@b.example/x.whl", hash = "x" },', ["b.example"]),
        ("@scope:registry=https://10.0.0.1/", ["10.0.0.1:443"]),
        ("--extra-index-url https://a.example/simple", ["a.example"]),
        ("tool @ git+https://a.example/tool.git", ["a.example"]),
        ('        "url": "https://funding.example/"', []),
        ("    deprecated: see https://news.example/", []),
        ("# registry=https://old.example/", []),
        ('Homepage = "https://home.example/"', []),
        ('resolved "https://*.example/x.tgz"', []),
    ],
)
def test_only_download_addresses_count_as_registries(line, expected):
    assert list(filter(None, map(get_endpoint, extract_urls(line)))) == expected


@given(st.text(), st.text("ab.*:@/[]09-"))
def test_any_lockfile_yields_only_plain_hosts(text, authority):
    urls = extract_urls(f'{text}\nresolved "https://{authority}"')
    for endpoint in filter(None, map(get_endpoint, urls)):
        host, _, port = endpoint.partition(":")
        assert hosts.is_host_name(host) and 0 < int(port or 1) < 2**16


def test_credentials_are_removed_from_urls():
    assert remove_credentials("a https://u:p@ss@h/x@1 b") == "a https://h/x@1 b"


@pytest.mark.parametrize(
    ("subdirectory", "expected"),
    [
        (".", ["api/uv.lock", "pnpm-lock.yaml"]),
        ("api", ["api/uv.lock", "pnpm-lock.yaml"]),
        ("apps/old", ["apps/old/yarn.lock"]),
    ],
)
def test_each_language_uses_the_nearest_lockfile(subdirectory, expected):
    files = {"pnpm-lock.yaml", "api/uv.lock", "api/requirements.txt", "apps/old/yarn.lock"}
    projects = find_projects(files, PurePosixPath(subdirectory))
    assert [str(project.lockfile) for project in projects] == expected


@pytest.mark.parametrize("port", ["0", "65536", "db:5432", "1-9"])
def test_an_entry_of_ports_must_be_one_port(port):
    assert parse_workstream("a", "---\nports: [1, 80]\n---\n").settings.list_ports() == [1, 80]
    with pytest.raises(InvalidValueError, match="is not a port"):
        parse_workstream("a", f"---\nports: [{port}]\n---\n")
