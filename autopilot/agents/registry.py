"""Instances of the agents in `settings.agent_registry`."""

from contextlib import suppress
from pkgutil import resolve_name

from autopilot.settings.agent_registry import AGENTS, DEFAULT_AGENT_NAME
from autopilot.utils.errors import AutopilotError
lazy from autopilot.agents.protocol import Agent
lazy from autopilot.models import Session
lazy from autopilot.settings.config import get_config
lazy from autopilot.settings.workstreams import workstreams


def list_agent_names() -> list[str]:
    return list(AGENTS)


def get_agent(name: str) -> Agent:
    agent: Agent = resolve_name(AGENTS[name].agent_type)()
    return agent


def get_session_agent(session: Session) -> Agent:
    return get_agent(session.agent)


def list_agents() -> list[Agent]:
    return [get_agent(name) for name in AGENTS]


def list_configured_agents() -> list[Agent]:
    """Return the agents that the settings use, and whose installation must therefore work."""
    names = [DEFAULT_AGENT_NAME]
    with suppress(AutopilotError):  # `doctor` and the health check report invalid settings
        config = get_config()
        names = [config.session_agent, config.ask_agent, config.fallback_agent]
        names += [workstream.settings.agent for workstream in workstreams.load_all().values()]
    return [get_agent(name) for name in dict.fromkeys(names) if name]
