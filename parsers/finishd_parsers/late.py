"""Regular expressions that cost nothing until they are used."""

import re
from typing import Any, cast


class _Late:
    def __init__(self, pattern: str, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(re.compile(*self._arguments), name)
        return value


def compile_late(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Has the methods of `re.compile`'s result. Each command's start would wait for that."""
    return cast(re.Pattern[str], _Late(pattern, flags))
