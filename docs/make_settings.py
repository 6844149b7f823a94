"""Write docs/settings.md from the settings' own models: python docs/make_settings.py"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from xicpipe.settings import Settings

HEAD = """# Settings

A study is one YAML file, given with `--configfile`. Several files are merged, and a later one wins.
`config.yaml` is read only when none is given. Unknown keys are refused. The defaults are the
papers' values where they give one. This page is written by `docs/make_settings.py`.
"""


def sections(annotation: object) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for part in get_args(annotation) for section in sections(part)]


def description(model: type[BaseModel], name: str) -> str:
    fields = (getattr(base, "model_fields", {}).get(name) for base in model.__mro__)
    return next((field.description for field in fields if field and field.description), "")


def rows(model: type[BaseModel], prefix: str, heading: str) -> Iterator[tuple[str, str]]:
    """Each with the heading of its table. A section of several kinds has a table for each."""
    for name, field in sorted(model.model_fields.items(), key=lambda item: item[0] != "name"):
        key, text = prefix + (field.alias or name), description(model, name)
        if inner := sections(field.annotation):
            own = heading if prefix else key
            yield from [(own, f"| `{key}` | | {text} |")] * bool(text)
            for section in inner:
                kind = len(inner) > 1 and get_args(section.model_fields["name"].annotation)[0]
                yield from rows(section, f"{key}.", f"{key}: {kind}" if kind else own)
            continue
        if get_origin(field.annotation) is Literal:
            text = f"{' or '.join(f'`{v}`' for v in get_args(field.annotation))}. {text}".strip()
        default = "required" if field.is_required() else f"`{spelt(field.default)}`"
        yield heading, f"| `{key}` | {default} | {text} |"


def spelt(value: object) -> str:
    return yaml.safe_dump([to_jsonable_python(value)], default_flow_style=True, width=999)[1:-2]


def page() -> str:
    tables: dict[str, list[str]] = {}
    for heading, row in rows(Settings, "", "study"):
        tables.setdefault(heading, []).append(row)
    header = "| Key | Default | Meaning |\n|---|---|---|"
    parts = ["\n".join([f"## {name}\n", header, *own, ""]) for name, own in tables.items()]
    return "\n".join([HEAD, *parts])


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
