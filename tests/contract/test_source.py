"""What every registered `Source` guarantees. A new source needs an entry in `SERVICES`."""

import json
from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from autopilot.core.sources import Window, get_source
from autopilot.models import db
from autopilot.settings.secrets import get_secret
from autopilot.settings.signals import get_settings_type, signals
from autopilot.settings.source_registry import SOURCES
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError
from tests.support.services import SERVICES, SIGNAL_NAME


@pytest.fixture(params=list(SOURCES))
def service(request, home, monkeypatch):
    with SERVICES[request.param](home, monkeypatch) as running_service:
        yield running_service


@pytest.fixture
def source(service):
    return get_source(signals.load_required(SIGNAL_NAME))


def fetch_items(source, since, cursor):
    """Return the items and the final cursor, after a round trip through JSON as in storage."""
    items = []
    window = Window(since, clock.now(), None, json.loads(json.dumps(cursor)))
    for page in source.fetch_pages(window):
        items += page.items
        cursor = cursor if page.cursor is None else page.cursor
    return items, json.loads(json.dumps(cursor))


def test_new_items_are_fetched_with_stable_ids_and_without_a_database_write(service, source):
    since, cursor = clock.now(), source.get_initial_cursor()
    service.add_item("First")
    change_count = db.connection().total_changes
    items, next_cursor = fetch_items(source, since, cursor)
    (first_id,) = {item.id for item in items}
    assert all("First" in item.subject and item.by == "person" for item in items)
    assert json.loads(json.dumps(items[0].details)) == items[0].details
    # A crash before the cursor is stored repeats the fetch.
    assert {item.id for item in fetch_items(source, since, cursor)[0]} == {first_id}

    service.add_item("Second")
    items, _ = fetch_items(source, since, next_cursor)
    (second,) = {item.id: item for item in items if item.id != first_id}.values()
    assert "Second" in second.subject
    assert db.connection().total_changes == change_count


def test_a_window_without_a_cursor_is_read_by_time(service, source):
    since = clock.now() - timedelta(seconds=1)  # services truncate their timestamps
    service.add_item("First")
    items, _ = fetch_items(source, since, {})
    assert items and all("First" in item.subject for item in items)


def test_revoked_access_raises_an_autopilot_error(service, source):
    since, cursor = clock.now(), source.get_initial_cursor()
    assert all(map(get_secret, source.list_secret_names()))
    has_check = source.check_connection() is not None
    service.revoke_access()
    with pytest.raises(AutopilotError):
        fetch_items(source, since, cursor)
    if has_check:
        with pytest.raises(AutopilotError):
            source.check_connection()


def test_the_identity_depends_on_neither_the_file_name_nor_the_schedule(source):
    settings = msgspec.structs.replace(source.signal.settings, paused=True, cron="0 9 * * *")
    renamed = get_source(replace(source.signal, name="renamed", settings=settings))
    assert renamed.get_identity() == source.get_identity()
    assert source.get_identity().startswith(settings.source)
    assert not source.recognizes_cursor({})


def test_a_key_that_several_sources_define_has_one_type():
    types = {}
    for name in SOURCES:
        for field in msgspec.structs.fields(get_settings_type(name)):
            assert types.setdefault(field.encode_name, field.type) == field.type, (
                name,
                field.encode_name,
            )
