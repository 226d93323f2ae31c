"""Merge flags, `FINISHD_*` variables and the TOML file, in that order of precedence."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from finishd.config.settings import Config
from finishd.errors import ConfigError
from finishd.files.toml import read_toml
from finishd.model.ending import Scheduler

SYSTEM_CONFIG = Path("/etc/finishd/finishd.toml")

files_loaded: set[Path] = set()
"""The config files of this process. They may hold passwords, so none may pass for a job's log."""

# Variables named after a flag, where that differs from FINISHD_<SECTION>_<KEY>.
_ALIASES = {
    **{f"FINISHD_{name.upper()}": f"{name}.logs" for name in Scheduler},
    "FINISHD_RESTART": "restart.mode",
}


def find_config(path: Path | None) -> Path | None:
    """The file to read: `path`, else $FINISHD_CONFIG, else the system's if it can be read."""
    if path is not None:
        return path
    if named := os.environ.get("FINISHD_CONFIG"):
        return Path(named)
    return SYSTEM_CONFIG if os.access(SYSTEM_CONFIG, os.R_OK) else None


def load_config(
    path: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Config:
    """`flags` and `defaults` are by dotted key; None and () stand for a flag that was not given."""
    path = find_config(path)
    tree = _read_file(path) if path else {}
    if path:
        files_loaded.add(path.absolute())
    origins: dict[str, str] = {}
    given = [
        ("command line", key, value)
        for key, value in (flags or {}).items()
        if value is not None and value != ()
    ]
    for origin, key, value in [*_variables(), *given]:
        table, name = _place(tree, key)
        table[name] = value
        origins[key] = origin
    for key, value in (defaults or {}).items():
        table, name = _place(tree, key)
        table.setdefault(name, value)
    try:
        return msgspec.convert(tree, Config, strict=False)
    except msgspec.ValidationError as error:
        key, problem = _explain(str(error))
        origin = origins.get(key or "timezone", str(path or "settings"))
        raise ConfigError(f"{origin}: {key + ': ' if key else ''}{problem}") from None


def setting_types() -> dict[str, inspect.Type]:
    """Every dotted key that holds a value, with its type."""
    return dict(_leaves(inspect.type_info(Config), ""))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A parenthesis that suggests the closest choice, or nothing."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def _place(tree: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    *sections, name = key.split(".")
    for section in sections:
        tree = tree.setdefault(section, {})
    return tree, name


def _leaves(kind: inspect.Type, key: str) -> Iterator[tuple[str, inspect.Type]]:
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield from _leaves(field.type, f"{key}.{field.encode_name}".lstrip("."))
    else:
        yield key, kind


def _read_file(path: Path) -> dict[str, Any]:
    tree = read_toml(path, "the config file")
    _check_table(tree, inspect.type_info(Config), "", path)
    return tree


def _check_table(table: object, kind: inspect.StructType | Any, prefix: str, path: Path) -> None:
    """Refuse unknown keys, and let one string stand for a list of one."""
    if not isinstance(table, dict):
        raise ConfigError(f"{path}: {prefix[:-1]} must be a section, written [{prefix[:-1]}]")
    fields = {field.encode_name: field.type for field in kind.fields}
    for name, value in table.items():
        if name not in fields:
            elsewhere = [key for key in setting_types() if key.split(".")[-1] == name]
            hint = (
                f" (did you mean {' or '.join(elsewhere)}?)"
                if elsewhere
                else did_you_mean(name, fields) or f" (known: {', '.join(fields)})"
            )
            raise ConfigError(f"{path}: unknown key {prefix}{name}{hint}")
        if isinstance(fields[name], inspect.StructType):
            _check_table(value, fields[name], f"{prefix}{name}.", path)
        elif isinstance(fields[name], inspect.VarTupleType) and isinstance(value, str):
            table[name] = [value]


def _variables() -> Iterator[tuple[str, str, object]]:
    present = {name: text for name, text in os.environ.items() if name.startswith("FINISHD_")}
    present.pop("FINISHD_CONFIG", None)
    types = setting_types() if present else {}
    keys = {f"FINISHD_{key.replace('.', '_').upper()}": key for key in types} | _ALIASES
    for name, text in sorted(present.items()):
        if name not in keys:
            # Only near misses are errors: Kubernetes sets FINISHD_PORT for a service of our name.
            close = difflib.get_close_matches(name, [*keys, "FINISHD_CONFIG"], n=1, cutoff=0.88)
            if close:
                raise ConfigError(f"unknown variable {name} (did you mean {close[0]}?)")
        elif text:
            yield name, keys[name], _variable_value(text, types[keys[name]])


def _variable_value(text: str, kind: inspect.Type) -> object:
    if isinstance(kind, inspect.VarTupleType):
        return [item.strip() for item in text.split(",") if item.strip()]
    if isinstance(kind, inspect.DictType):
        pairs = (item.partition("=") for item in text.split(","))
        return {name.strip(): value.strip() for name, _, value in pairs}
    return text


def _explain(complaint: str) -> tuple[str, str]:
    """Split msgspec's complaint into the key and the problem, and add the valid choices."""
    problem, _, place = complaint.partition(" - at ")
    key = re.sub(r"\[.*", "", place.rpartition("$")[2].strip(".`"))
    kind = setting_types().get(key)
    if isinstance(kind, inspect.VarTupleType):
        kind = kind.item_type
    elif isinstance(kind, inspect.DictType):
        kind = kind.key_type if place.startswith("`key`") else kind.value_type
    if isinstance(kind, inspect.EnumType | inspect.LiteralType):
        values = kind.cls if isinstance(kind, inspect.EnumType) else kind.values
        choices = [str(value) for value in values]
        if bad := re.match(r"Invalid enum value '(.*)'", problem):
            problem = f"{bad[1]!r} is not allowed{did_you_mean(bad[1].lower(), choices)}"
        problem += f"; choose from {', '.join(choices)}"
    return key, problem[:1].lower() + problem[1:]
