"""Writing files: checked before the work, and then wholly old or wholly new, whatever happens meanwhile."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from earwitness.errors import DataError


def make_private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output path now, rather than after the work."""
    if path.resolve() in [each.resolve() for each in inputs]:
        raise DataError(f"cannot write {path}: it is one of the inputs")
    if path.is_dir():
        raise DataError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise DataError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise DataError(f"cannot write {path}: permission denied")


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once the block ends without an error."""
    draft = path.resolve().with_name(f".{secrets.token_hex(8)}.part")
    try:
        if path.exists() and not path.is_file():  # A pipe or /dev/stdout cannot be replaced.
            with path.open("wb") as file:
                yield file
            return
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path.resolve())
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if draft.exists():
            draft.unlink()
