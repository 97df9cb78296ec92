"""Reports as single HTML files that fetch nothing and run nothing. Templates extend `base.html`."""

from importlib.metadata import version
from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("earwitness.lab"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def number(value: float | None, spec: str = ".2f") -> str:
    """A template filter. `spec` is as for `format`; None and NaN give a dash."""
    if value is None or value != value:
        return "\N{EN DASH}"
    return format(value, spec).replace("-", "\N{MINUS SIGN}")


_TEMPLATES.filters["number"] = number


def render_page(template: str, **values: Any) -> bytes:
    page = _TEMPLATES.get_template(template).render(version=version("earwitness"), **values)
    return page.encode(errors="replace")  # A file's name need not be valid UTF-8.
