"""The `earwitness` command."""

import atexit
import gc
import io
import os
import sys
import traceback
from importlib.metadata import version
from typing import Annotated

import typer

from earwitness.cli import (
    analyse,
    calibrate,
    compare,
    demo,
    doctor,
    enrol,
    evaluate,
    keys,
    models,
    score,
    serve,
    speakers,
    train,
    verify,
    vpa,
    watch,
    watchlist,
)
from earwitness.errors import EarwitnessError

ERROR_EXIT = 2

app = typer.Typer(
    help="Streaming speaker verification for microphones and telephone taps. Start with `earwitness demo`.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    demo.demo,
    enrol.enrol,
    verify.verify,
    serve.serve,
    watch.watch,
    score.score,
    compare.compare,
    analyse.analyse,
    evaluate.evaluate,
    train.train,
    calibrate.calibrate,
    doctor.doctor,
):
    app.command()(command)
app.command("enroll", hidden=True)(enrol.enrol)
app.add_typer(models.app, name="models")
app.add_typer(speakers.app, name="speakers")
app.add_typer(watchlist.app, name="watchlist")
app.add_typer(keys.app, name="keys")
app.add_typer(vpa.app, name="vpa")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"earwitness {version('earwitness')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    # The matrices here are small, and BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # Importing makes many objects and no garbage.
    atexit.register(gc.freeze)  # The collections at exit would walk them all.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's encoding.
    try:
        app(prog_name="earwitness")
    except EarwitnessError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(ERROR_EXIT)
    except Exception:
        traceback.print_exc()
        sys.exit(ERROR_EXIT)  # Python's own 1 would read as "rejected".
