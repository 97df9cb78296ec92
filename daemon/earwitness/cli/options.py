"""The options and arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[Path | None, typer.Option("--config", "-c", help="A YAML config file.", show_default=False)]
JsonOption = Annotated[bool, typer.Option("--json", help="Write JSON, and nothing else, to standard output.")]
CorpusArgument = Annotated[Path, typer.Argument(help="A folder laid out as speaker/recording/utterance.*")]
ConsentOption = Annotated[str | None, typer.Option(metavar="NOTE", help="How and to what they consented.")]
ExpiresOption = Annotated[
    str | None, typer.Option(metavar="WHEN", help="When to delete them: 90d, 2031-12-31 or never.")
]
