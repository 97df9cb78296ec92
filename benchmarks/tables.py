"""Results as Markdown, and their way into the docs."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

_REGION = re.compile(r"(<!-- benchmark: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_PAGE_WIDTH = 120


@dataclass(frozen=True)
class Table:
    name: str
    """Of its file, and of its region in the docs."""
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""

    def markdown(self, origin: str = "") -> str:
        """A column with nothing in it, such as the peer's when there is none, is left out."""
        columns = [column for column in zip(self.header, *self.rows, strict=True) if set(column[1:]) != {""}]
        header, *rows = (f"| {' | '.join(map(str, row))} |" for row in zip(*columns, strict=True))
        note = textwrap.fill(f"{self.note} {origin}".strip(), _PAGE_WIDTH, break_on_hyphens=False)
        return "\n".join([header, "|---" * len(columns) + "|", *rows, "", note]).strip() + "\n"


def write_docs(saved: Path, pages: Iterable[Path]) -> dict[str, bool]:
    """Put each saved table between its markers. Return each region's name, and whether there was a table for it."""
    found = {}

    def refreshed(region: re.Match[str]) -> str:
        opening, name, closing = region.groups()
        found[name] = (table := saved / f"{name}.md").exists()
        return f"{opening}\n{table.read_text('utf-8')}\n{closing}" if found[name] else region[0]

    for page in pages:
        page.write_text(_REGION.sub(refreshed, page.read_text("utf-8")), "utf-8")
    return found
