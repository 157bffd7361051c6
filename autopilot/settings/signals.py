"""`signals/NAME.md`: a signal's settings as front matter, followed by its triage criteria.

The front matter is flat, and its `source` decides which other keys apply. It is therefore parsed
with a struct that has the keys of every registered source, and then narrowed to that source's
subclass of `SignalSettings`. A key that several sources define must have the same type in each.
"""

from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, Literal

import msgspec

from autopilot.settings import markdown, store
from autopilot.settings.fields import Cron, Interval, ToolRules
from autopilot.settings.source_registry import SOURCES


class SignalSettings(msgspec.Struct, frozen=True, kw_only=True):
    every: Interval = timedelta(minutes=15)
    """The interval between runs. With `cron`, the longest delay before a failed run is retried."""
    cron: Cron = ""
    """Run at these local times instead, as a digest of everything since the previous run."""
    tools: ToolRules = ()
    """Tools that the model reads with. With `source`, only its sessions and watchers use them."""
    source: str | None = None
    """The source that Autopilot fetches items from, so that a run without items calls no model."""
    paused: bool = False
    """Run only on `autopilot signal NAME`."""
    delay: timedelta = timedelta()
    """The minimum age of an item before it is read."""
    window_cap: Interval | None = None
    """The maximum age of the items that it reads. Overrides the setting in `autopilot.yaml`."""
    model: str = ""
    """The model that triages its items. Overrides the setting in `autopilot.yaml`."""


@dataclass(frozen=True)
class Signal[S: SignalSettings = SignalSettings]:
    name: str
    settings: S
    body: str  # the triage criteria

    @property
    def job(self) -> str:
        """The signal's name as a job, and as an actor in the history."""
        return f"signal:{self.name}"


def get_settings_type(source_name: str | None) -> type[SignalSettings]:
    registration = SOURCES[source_name] if source_name else None
    if not (registration and registration.settings_type):
        return SignalSettings
    settings_type: type[SignalSettings] = registration.import_type(registration.settings_type)
    return settings_type


def parse_signal(name: str, text: str) -> Signal:
    front_matter, body = markdown.split_front_matter(text, _build_front_matter_type(*SOURCES))
    return Signal(name, _narrow_settings(front_matter), body)


@cache
def _list_fields(source_name: str | None) -> tuple[msgspec.structs.FieldInfo, ...]:
    return msgspec.structs.fields(get_settings_type(source_name))


@cache
def _build_front_matter_type(*source_names: str) -> type[msgspec.Struct]:
    """Build a struct with the keys of all `source_names`, each None by default."""
    types: dict[str, Any] = {
        field.encode_name: field.type for name in source_names for field in _list_fields(name)
    }
    types["source"] = Literal[source_names]
    return msgspec.defstruct(
        "SignalFrontMatter",
        [(key, key_type, None) for key, key_type in types.items()],
        # The parser adds the line number to errors that it gets from `__post_init__`.
        namespace={"__post_init__": _narrow_settings},
    )


def _narrow_settings(front_matter: msgspec.Struct) -> SignalSettings:
    """Build the settings of the source that `front_matter` names. Raise ValueError if invalid."""
    all_values = msgspec.structs.asdict(front_matter)
    values = {key: value for key, value in all_values.items() if value is not None}
    source_name = values.get("source")
    if not (source_name or values.get("tools")):
        raise ValueError("it reads nothing; add `tools:` or `source:` between lines of ---")
    field_names = {field.encode_name: field.name for field in _list_fields(source_name)}
    for name in SOURCES:
        for key in (field.encode_name for field in _list_fields(name) if field.required):
            if name == source_name and not values.get(key):
                raise ValueError(f"source: {name} needs {key}; add a line `{key}: …`")
            if key not in field_names and values.get(key):
                raise ValueError(f"{key} has no effect here; add `source: {name}`")
    arguments = {field_names[key]: value for key, value in values.items() if key in field_names}
    return get_settings_type(source_name)(**arguments)


signals = store.SettingsDirectory("signals", (".md",), parse_signal)
