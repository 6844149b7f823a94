"""Render self-contained HTML pages from the files in `templates/`.

A job's fingerprint covers the template files that its modules name in string constants. Only files
named that way can be loaded, so that an edit to any file of a page makes the page stale.
"""

import io
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined, Template
from PIL.Image import Image

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
BASE_TEMPLATE_NAMES = ("base.html.jinja", "base.css")
THUMBNAIL_QUALITY = 75


def render_template(
    template_name: str, *, includes: Sequence[str] = (), provenance_label: str, **values: Any
) -> str:
    """Render a template that extends `base.html.jinja`, with `provenance_label` in the footer.

    `includes` names every file that the template includes.
    """
    template = _load_template(template_name, tuple(includes))
    return template.render(provenance_label=provenance_label, **values)


def read_template(file_name: str) -> str:
    """Return the unrendered text of a file in `templates/`."""
    return (TEMPLATE_DIRECTORY / file_name).read_text(encoding="utf-8")


def encode_thumbnail(image: Image, max_side: int) -> str:
    """Return the data URL of a WebP copy of `image` whose sides are at most `max_side` pixels."""
    thumbnail = image.copy()
    thumbnail.thumbnail((max_side, max_side))
    buffer = io.BytesIO()
    thumbnail.save(buffer, "WEBP", quality=THUMBNAIL_QUALITY)
    return encode_image_url("webp", buffer.getvalue())


def encode_image_url(subtype: str, content: bytes) -> str:
    """Return the data URL of an image file whose media type is `image/<subtype>`."""
    return f"data:image/{subtype};base64,{b64encode(content).decode()}"


@cache
def _load_template(template_name: str, includes: tuple[str, ...]) -> Template:
    file_names = (*BASE_TEMPLATE_NAMES, template_name, *includes)
    environment = Environment(
        loader=DictLoader({file_name: read_template(file_name) for file_name in file_names}),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(template_name)
