"""The prompts that Autopilot sends to models, as Markdown with `$name` placeholders."""

from pathlib import Path
from string import Template


def render(name: str, /, **values: object) -> str:
    text = (Path(__file__).parent / f"{name}.md").read_text(encoding="utf-8")
    return Template(text).substitute(values).strip()
