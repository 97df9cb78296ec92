"""Work on the store as a whole."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from earwitness.cli.opening import open_store, open_verifier
from earwitness.cli.options import ConfigOption, JsonOption
from earwitness.cli.terminal import note, print_json, print_names, showing_progress, warn
from earwitness.errors import ConfigError, DataError, StoreError


def rebuild(config: ConfigOption = None, json: JsonOption = False) -> None:
    """Remake voiceprints that another model made, and list who must enrol again because no audio was kept."""
    with open_verifier(config) as verifier, showing_progress(transient=True) as progress:
        count = verifier.rebuild_voiceprints(progress("Rebuilding voiceprints"))
        names = verifier.must_enrol_again()
    if json:
        return print_json({"rebuilt": count, "must_enrol_again": names})
    return print(f"Voiceprints rebuilt: {count}.", *(f"Must enrol again: {name}" for name in names), sep="\n")


def encrypt(
    old_key: Annotated[Path | None, typer.Option(help="The present key, to change to a new one.")] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Encrypt the store with the config's store_key, which is made if the file does not exist."""
    from earwitness.config import load_config
    from earwitness.store.speakers import Store
    from earwitness.store.vault import StoreKeyError, find_key, make_key

    settings = load_config(config)
    if (key_file := find_key(settings.store_key)) is None:
        raise ConfigError("first set store_key in the config to the path that the key file shall have")
    try:
        store = Store(settings.store, old_key, settings.group)
    except StoreKeyError:
        if old_key:
            raise
        raise StoreError(f"{settings.store} is encrypted already; to change keys, give --old-key") from None
    with closing(store):
        if not key_file.exists():
            make_key(key_file, settings.group)
            note(f"Made the key {key_file}. Keep a copy: without it, nobody can read the store.")
        store.encrypt(key_file)
    if json:
        return print_json({"encrypted": str(settings.store), "key": str(key_file)})
    return print(f"Encrypted {settings.store}. Earlier backups and exports are as they were.")


def export(
    file: Annotated[Path, typer.Argument(help="The ZIP file to write.")],
    names: Annotated[list[str] | None, typer.Argument(help="By default, the whole store.")] = None,
    key: Annotated[Path | None, typer.Option(help="Encrypt with this key file, not the store's.")] = None,
    plain: Annotated[bool, typer.Option("--plain", help="Do not encrypt, even if the store is encrypted.")] = False,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Write speakers, with all that is stored about them, to a file."""
    from earwitness.store.exchange import export_speakers
    from earwitness.store.vault import Vault

    if key and plain:
        raise DataError("choose one of --key and --plain")
    with closing(open_store(config)) as store:
        vault = Vault(key) if key or plain else store.vault
        print_names("exported", export_speakers(store, file, names or (), vault), json)
    note(f"{file} is encrypted with {vault.key_file}." if vault.key_file else f"{file} is not encrypted.")


def import_(
    file: Annotated[Path, typer.Argument(help="A file from `speakers export`.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite speakers of the same name.")] = False,
    key: Annotated[Path | None, typer.Option(help="The file's key, if that is not the store's.")] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Add what is in an export file: all of it, or none. Those who have opted out or expired are left out."""
    from earwitness.store.exchange import import_speakers
    from earwitness.store.vault import Vault

    with closing(open_store(config)) as store:
        outcome = import_speakers(store, file, replace, Vault(key) if key else None)
    for name, reason in outcome.skipped.items():
        warn(f"{name!r} has {reason}, and was not imported")
    for name in outcome.removed:
        warn(f"{name!r} has opted out in the file, and was removed")
    if json:
        return print_json(asdict(outcome))
    return print_names("imported", outcome.imported, json)
