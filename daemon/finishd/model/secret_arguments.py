"""Secrets that only the program's name gives away, such as the value of `sshpass -p`.

A command may be written as for a shell, or as a list in Python or JSON. A function's name, as in
`wandb.login(...)`, gives its arguments away likewise.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from finishd.model.secret_forms import NO_SECRET, PROSE, QUOTED, WORD_CHAR, Span, unquoted
from finishd_parsers.late import compile_late


class _Usage(NamedTuple):
    flag: str = "(?!)"
    """The flags whose value is secret, in the same argument or the next."""
    joined_only: bool = False
    """Whether the flag alone asks for the password, so that the next argument is none."""
    after: str = ""
    """What parts the user's name from the password in the value."""
    subcommand: str = ""
    position: int | None = None
    """Which argument is the secret, not counting flags and the subcommand."""
    until: tuple[str, ...] = ()
    """The arguments with which another command begins."""


_USAGES = {
    program: usage
    for programs, usage in {
        "curl": _Usage(r"-[sSLfkvigO]{0,8}[uU]|--(?:proxy-)?user(?![\w-])", after=":"),
        "mysql mysqldump mysqladmin mysqlimport mysqlsh mariadb mariadb-dump 7z 7za unrar": _Usage(
            "-p", joined_only=True
        ),
        "sshpass": _Usage("-p", until=("ssh", "scp", "sftp", "rsync")),
        "docker podman buildah skopeo nerdctl singularity apptainer helm oras crane az oc": _Usage(
            "-p", subcommand="login"
        ),
        "mongo mongosh mongodump mongorestore mongoimport mongoexport twine cqlsh": _Usage("-p"),
        "sqlcmd bcp ipmitool mosquitto_pub mosquitto_sub zip unzip": _Usage("-P"),
        "redis-cli valkey-cli": _Usage("-a"),
        "ldapsearch ldapmodify ldapadd ldapwhoami": _Usage("-w"),
        "smbclient": _Usage(r"-U|--user(?![\w-])", after="%"),
        "lftp": _Usage("-u", after=","),
        "openssl": _Usage(r"-[kK]$|-pass(?:in|out)?$"),
        "wandb vault": _Usage(subcommand="login", position=0),
        "rabbitmqctl": _Usage(subcommand="add_user|change_password", position=1),
        "mc": _Usage(subcommand="alias", position=3),
        "sqlplus": _Usage(position=0, after="/"),
        "htpasswd": _Usage(subcommand=r"-\w*b\w*", position=2),
    }.items()
    for program in programs.split()
}
_PROGRAM = compile_late(rf"""({"|".join(_USAGES)})(?:[ \t]|(?P<listed>\\?["'],))""")
_ONLY_WORDS = bytes(each if bytes([each]).isalnum() else ord(" ") for each in range(256))
_LAST_WORDS = frozenset(each.encode().translate(_ONLY_WORDS).split()[-1] for each in _USAGES)
_IN_LIST = compile_late(rf"(?:\\?[\"'])??,\s{{0,40}}b?({QUOTED}|[\w.]++(?:\({QUOTED}\))?)")
_IN_SHELL = compile_late(
    rf"(?:[ \t]|\\\n)++(?![|;]|&&)((?:[\w.@-]{{0,100}}+[=:]?{QUOTED}(?<!\s['\"]))?{WORD_CHAR}*+)"
)
_CALL = compile_late(r"(?:login|authenticate|(?:save|set)_(?:access_|api_)?(?:token|key))\(")
_IN_CALL = compile_late(
    rf"\s{{0,40}}+(?:(?P<name>\w{{1,40}}+) ?= ?)?(?:[bfr](?=\\?[\"']))?"
    rf"(?P<value>{QUOTED}|[\w.+/-]{{1,500}}+(?:[(\[][^()\[\]\r\n]{{0,100}}+[)\]])?)"
    r"\s{0,40}+(?:(?P<more>,)|\)|$)"
)
_SECRET_PARAMETERS = ("key", "token", "pw", "pwd", "pat", "auth")
# A shell may have taken the quotes away. A variable's name seldom has a digit and no underscore.
_NO_VARIABLE = compile_late(r"(?=\D{0,100}\d)[A-Za-z0-9+/-]{8,}")


def calls(text: str, lower: str) -> list[Span]:
    """Of the arguments without a name, the first is a token, or a user if a password follows."""
    spans: list[Span] = []
    at = 0
    while "(" in lower and (call := _CALL.search(lower, at)):
        at, unnamed = call.end(), []
        while argument := _IN_CALL.match(text, at):
            at = argument.end()
            if not argument["name"]:
                unnamed.append(argument.span("value"))
            elif argument["name"].lower() in _SECRET_PARAMETERS:
                spans += _literal(text, argument.span("value"))
            if not argument["more"]:
                break
        literals = [span for each in unnamed[:2] for span in _literal(text, each)]
        spans += literals[-1:]
    return spans


def _literal(text: str, span: Span) -> list[Span]:
    inside = unquoted(text, span)
    is_literal = inside != span or _NO_VARIABLE.fullmatch(text, *span)
    return [inside] if is_literal and inside[0] < inside[1] else []


def arguments(text: str, lower: str) -> list[Span]:
    # Seeking the programs' names takes as long as all other masking, and few texts hold one.
    if _LAST_WORDS.isdisjoint(lower.encode().translate(_ONLY_WORDS).split()):
        return []
    spans: list[Span] = []
    read_to: dict[_Usage, int] = {}
    for program in _PROGRAM.finditer(lower):
        usage, start = _USAGES[program[1]], program.start()
        # Each kind of program reads a stretch of the text once, so that time is linear.
        before = lower[start - 1 : start]
        if start < read_to.get(usage, 0) or before.isalnum() or before == ".":
            continue
        words = list(_words(text, program.end(1), usage, listed=bool(program["listed"])))
        read_to[usage] = words[-1][1] if words else 0
        spans += [span for span in _secrets(text, words, usage) if _holds_something(text, span)]
    return spans


def _words(text: str, at: int, usage: _Usage, *, listed: bool) -> Iterator[Span]:
    """The arguments from `at` to the command's end, without their quotes."""
    while (word := (_IN_LIST if listed else _IN_SHELL).match(text, at)) and word[1]:
        is_last = not listed and word[1].endswith(";")
        start, end = unquoted(text, (word.start(1), word.end(1) - is_last))
        yield start, end
        if is_last or text[start:end].rpartition("/")[2] in usage.until:
            return
        at = word.end()


def _secrets(text: str, words: list[Span], usage: _Usage) -> Iterator[Span]:
    begun, is_value, position = not usage.subcommand, False, 0
    for start, end in words:
        word = text[start:end]
        if is_value:
            is_value = False
            yield _password(text, (start, end), usage)
        elif not begun:
            begun = bool(re.fullmatch(usage.subcommand, word))
        elif flag := re.match(usage.flag, word):
            if flag.end() < len(word):
                skip = flag.end() + (word[flag.end()] == "=")
                yield _password(text, unquoted(text, (start + skip, end)), usage)
            else:
                is_value = not usage.joined_only
        elif usage.position is not None and not word.startswith("-") and "://" not in word:
            # "wandb login failed" is a sentence.
            is_prose = position == 0 and PROSE.match(word) and text[start - 1] not in "\"'"
            if position == usage.position and not is_prose:
                yield _password(text, (start, end), usage)
            position += 1


def _password(text: str, span: Span, usage: _Usage) -> Span:
    start, end = span
    if not usage.after:
        return span
    divider = text.find(usage.after, start, end)
    if divider < 0:
        return end, end
    # A key often stands in the user's place, with no password.
    return (start, divider) if divider + 1 == end else unquoted(text, (divider + 1, end))


def _holds_something(text: str, span: Span) -> bool:
    nothing = NO_SECRET.match(text, *span)
    return not nothing or nothing.end() < span[1]
