"""Load the rules: the shipped library, and a site's own folder of `*.toml` files.

A site's rule with the id of a shipped one replaces the keys that it gives, and `enabled = false`
turns a rule off. A site's new rules have priority 10 unless they say otherwise.
"""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from finishd.errors import ConfigError
from finishd.files.toml import parse_toml, read_toml
from finishd.model.verdict import Cause
from finishd.triage.cache import Cache
from finishd.triage.rules.literals import required_literals
from finishd.triage.rules.rule import RULE_TRAITS, Role, Rule
from finishd.triage.rules.vocabulary import VOCABULARY, family_traits
from finishd.triage.scan.traits import Severity, severity_of

LIBRARY = VOCABULARY.parent
SITE_PRIORITY = 10

_GROUP = re.compile(r"\(\?P<(node|rank|epoch|step|total|seconds|ms|rate)>")
_LEADING_FLAGS = re.compile(r"\(\?([ims]+)\)")


def load_rules(site_dir: Path | None = None, cache: Cache | None = None) -> tuple[Rule, ...]:
    """The enabled rules: the library's, changed by those in `site_dir`."""
    rules = {rule.id: rule for rule in _shipped(cache)}
    for table in _tables(site_dir) if site_dir is not None else ():
        if shipped := rules.get(table["id"]):
            inherited = msgspec.structs.asdict(shipped)
            if "pattern" in table:
                inherited |= {"matches": (), "ignores": (), "context": None}
            rule = _convert(inherited | table)
        elif "pattern" in table:
            rule = _convert({"priority": SITE_PRIORITY} | table)
        else:
            raise ConfigError(
                f"{table['file']}: rule {table['id']} has no pattern, and no shipped rule has"
                f" that id{_suggestion(table['id'], list(rules))}"
            )
        if problem := pattern_problem(rule):
            raise ConfigError(f"{rule.file}: rule {rule.id}: {problem}")
        if "warnings_count" not in table and table.keys() & {"pattern", "matches"}:
            rule = msgspec.structs.replace(rule, warnings_count=_are_all_warnings(rule.matches))
        rules[rule.id] = rule
    return tuple(rule for rule in rules.values() if rule.enabled)


@functools.lru_cache(maxsize=1)
def _shipped(cache: Cache | None) -> tuple[Rule, ...]:
    """They belong to the running code, so no reload reads them again."""
    return tuple(map(_convert, _tables(LIBRARY, cache)))


def pattern_problem(rule: Rule) -> str | None:
    """Why the rule's expressions cannot be used, if they cannot."""
    for key, expression in rule.expressions.items():
        try:
            re.compile(expression, re.ASCII)
        except (re.error, RecursionError, OverflowError, ValueError) as error:
            return f"{key} is not a regular expression: {error}"
    if not required_literals(rule.pattern):
        return "each alternative of the pattern needs two or more plain ASCII characters in a row"
    return None


def _are_all_warnings(samples: tuple[str, ...]) -> bool:
    """What stands in for `warnings_count` in a site's rule that does not give it."""
    return bool(samples) and all(
        severity_of(sample, len(sample)) is Severity.MILD for sample in samples
    )


def _tables(folder: Path, cache: Cache | None = None) -> Iterator[dict[str, Any]]:
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".toml")
    except OSError as error:
        raise ConfigError(f"{folder}: cannot read the rules folder: {error.strerror}") from None
    seen: dict[str, Path] = {}
    paths = [path for path in paths if not path.name.startswith(".") and path != VOCABULARY]
    for path, document in zip(paths, _documents(paths, cache), strict=True):
        tables = document.pop("rule", [])
        if document or not isinstance(tables, list):
            raise ConfigError(f"{path}: every rule must start with a [[rule]] line")
        for number, table in enumerate(tables, 1):
            if not isinstance(table, dict) or not isinstance(table.get("id"), str):
                raise ConfigError(f'{path}: rule number {number} needs an id = "family.name"')
            if table["id"] in seen:
                raise ConfigError(f"{path}: rule {table['id']} is also in {seen[table['id']]}")
            seen[table["id"]] = path
            yield table | {"file": str(path)}


def _documents(paths: list[Path], cache: Cache | None) -> Iterable[dict[str, Any]]:
    """Parsing the library takes a tenth of the time for a small log."""
    if cache is None:
        return (read_toml(path, "the rules") for path in paths)
    try:
        sources = {path: path.read_bytes() for path in paths}
    except OSError:
        return _documents(paths, None)  # Which says what is wrong.
    source = msgspec.msgpack.encode(["toml", *sources.values()])
    if kept := cache.read(source):
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(kept, type=list[dict[str, Any]])
    documents = [parse_toml(raw, path, ConfigError) for path, raw in sources.items()]
    cache.write(source, msgspec.json.encode(documents))
    return documents


def _convert(table: dict[str, Any]) -> Rule:
    place = f"{table['file']}: rule {table['id']}"
    if table.get("role") in (Role.SUCCESS, Role.FINISHED):
        table.setdefault("cause", Cause.COMPLETED)
    for key in ("pattern", "unless", "context"):
        if isinstance(alternatives := table.get(key), list):
            if not alternatives or not all(each and isinstance(each, str) for each in alternatives):
                raise ConfigError(f"{place}: {key} must list one or more expressions, none empty")
            table[key] = _any_of(alternatives)
    traits = table.setdefault("traits", family_traits(table["id"]))
    if not isinstance(traits, list | tuple):
        example = traits if traits in RULE_TRAITS else RULE_TRAITS[0]
        raise ConfigError(
            f'{place}: traits must be a list; write traits = ["{example}"], '
            f"with any of {', '.join(RULE_TRAITS)}"
        )
    if any(each not in RULE_TRAITS for each in traits):
        raise ConfigError(
            f"{place}: traits {traits!r} is not allowed; list any of {', '.join(RULE_TRAITS)}"
        )
    try:
        rule = msgspec.convert(table, Rule)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{place}: {_explain(table, error)}") from None
    if rule.role in (Role.CAUSE, Role.GENERAL, Role.ENDING, Role.HINT) and "cause" not in table:
        raise ConfigError(f"{place}: it needs a cause; choose from {', '.join(Cause)}")
    return rule


def _any_of(alternatives: list[str]) -> str:
    """One expression. Flags stay with their alternative, and a repeated group gets a number."""
    parts: list[str] = []
    for number, expression in enumerate(alternatives):
        flags = _LEADING_FLAGS.match(expression)
        part = f"(?{flags[1]}:{expression[flags.end() :]})" if flags else expression
        for name in _GROUP.findall(part):
            if any(f"(?P<{name}>" in earlier for earlier in parts):
                part = part.replace(f"(?P<{name}>", f"(?P<{name}_{number}>")
        parts.append(part)
    return "|".join(parts)


def _explain(table: dict[str, Any], error: msgspec.ValidationError) -> str:
    for key in table:
        if key not in Rule.__struct_fields__:
            return f"unknown key {key}{_suggestion(key, list(Rule.__struct_fields__))}"
    for key, choices in (("cause", list(Cause)), ("role", list(Role))):
        if key in table and table[key] not in choices:
            return f"{key} {table[key]!r} is not allowed; choose from {', '.join(choices)}"
    if str(error).endswith("`$.id`"):
        return "an id is written family.name, in letters, digits and underscores"
    return str(error).replace("$.", "")


def _suggestion(word: str, choices: list[str]) -> str:
    from finishd.config.load import did_you_mean

    return did_you_mean(word, choices)
