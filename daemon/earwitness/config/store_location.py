"""The key `store`: a path, or a database URL whose password is never shown."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    GetPydanticSchema,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from earwitness.config.places import ConfigPath


class DatabaseUrl:
    """Printed, or dumped as JSON, it has no user, password or options."""

    _FORM = re.compile(r"postgres(?:ql)?://(?:[^@/?]*@)?((?:\[[^@\]]+\]|[^@/?:]*)(?::\d+)?(?:/[^@?]*)?)(?:\?[^@]*)?")

    def __init__(self, text: str) -> None:
        if not (parts := self._FORM.fullmatch(text)):
            raise ValueError(
                "expected a path, or postgresql://user:password@host:port/database "
                "with any @, / or ? in the password written as %40, %2F or %3F"
            )
        self._text, self._shown = text, f"postgresql://{parts[1]}"

    def __repr__(self) -> str:
        return self._shown

    def reveal(self) -> str:
        return self._text


def _path_or_url(given: Any, as_path: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(given, DatabaseUrl):
        return given
    is_url = isinstance(given, str) and ("://" in given or given.startswith(("postgres:", "postgresql:")))
    return DatabaseUrl(given) if is_url else as_path(given)


StoreLocation = Annotated[
    Path | DatabaseUrl,
    GetPydanticSchema(lambda _, handler: handler(ConfigPath)),
    WrapValidator(_path_or_url),
    PlainSerializer(lambda location, info: str(location) if info.mode_is_json() else location),
]
