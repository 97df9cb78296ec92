"""`earwitness keys`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from earwitness.cli.options import ConfigOption, JsonOption
from earwitness.cli.terminal import note, print_json, print_table

if TYPE_CHECKING:
    from earwitness.config import Config

app = typer.Typer(help="Make and list the CURVE keys that tcp:// endpoints need.", no_args_is_help=True)


def _describe(config: "Config", name: str) -> dict[str, Any]:
    from earwitness.config import DAEMON_KEY
    from earwitness.service.sockets.keys import read_public, secret_path

    return {
        "name": name,
        "public_key": read_public(config.keys, name).decode(),
        "right": "control" if name == DAEMON_KEY else config.clients.get(name),
        "has_secret": secret_path(config.keys, name).exists(),
    }


@app.command()
def new(
    name: Annotated[str, typer.Argument(help="`daemon` for the daemon's own key, or a client's name.")],
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Make a key pair, best on the machine that will use it. Only the public half need ever leave."""
    from earwitness.config import DAEMON_KEY, load_config
    from earwitness.service.sockets.keys import make_key, public_path, secret_path

    settings = load_config(config)
    make_key(settings.keys, name)
    public, secret = public_path(settings.keys, name), secret_path(settings.keys, name)
    if json:
        print_json(_describe(settings, name) | {"public_file": str(public), "secret_file": str(secret)})
    elif name == DAEMON_KEY:
        note(f"Made {secret}.\nCopy {public} into each client's keys folder.")
    else:
        note(f"Made {secret}; the client's config names it with `client_key: {name}`.")
        note(f"Copy {public} into the daemon's keys folder, and add `clients: {{{name}: listen}}` to its config.")


@app.command("list")
def list_keys(config: ConfigOption = None, json: JsonOption = False) -> None:
    """Show the public keys, and the right that the config gives each."""
    from earwitness.config import load_config
    from earwitness.service.sockets.keys import key_names

    settings = load_config(config)
    keys = [_describe(settings, name) for name in key_names(settings.keys)]
    if json:
        print_json(keys)
    elif keys:
        rows = [[k["name"], k["right"] or "none", "here" if k["has_secret"] else "-", k["public_key"]] for k in keys]
        print_table(["name", "right", "secret", "public key"], rows)
    else:
        note(f"There are no keys in {settings.keys} yet; `earwitness keys new daemon` makes the first.")
