"""Where secrets stand in a text, by their own form or by the words before them.

Each finder takes the text and its lower-case twin. Every pattern starts at plain text or at a
boundary, and is possessive or bounded, so that time is linear.
"""

import re

from finishd_parsers.late import compile_late

Span = tuple[int, int]

MASK = "[masked]"

QUOTED = (
    r"""(?:\\"(?:[^\\\r\n]|\\\\\\"|\\(?!")){0,4000}+\\"|\\'[^'\r\n]{0,4000}\\'"""
    r"""|"(?:\\.|""|[^"\r\n]){0,4000}+"|'(?:'\\''|'"'"'|\\'(?![\s,)\]}]|$)|''|[^'\r\n]){0,4000}+')"""
)
"""A string of the shell, Python, JSON or SQL, which may itself stand in a JSON string."""
WORD_CHAR = (
    r"""(?:[^\s"'`\\]|'"'"'|'\\''|\\?["'`](?![\s,)\]}]|["'`;.:]{1,4}(?![\w@])|$)|\\(?!["'`]))"""
)
"""A quote is part of a word unless it seems to close the string around the word."""
NO_SECRET = compile_late(
    r"""(?:\\?["'])?(?:none|null|nil|true|false|\*++|\[masked\]|<[^<>]{0,80}+>|\$\{?\w{1,80}+\}?|)"""
    r"""(?=\\?["'](?![^\s,;)\]}"'])|[,;)\]}]*+(?:\s|$)|[,;&][\w ]{1,40}+=)"""
    r"""|(?:\\?["'`])?\[masked\]""",
    re.IGNORECASE,
)
PROSE = compile_late(r"(?:[A-Z]?[a-z]{1,14}+[.,:;]?|\[Errno)(?!\S)")

_PRIVATE_KEY = compile_late(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----((?s:.+?))(?=-----END |\Z)"
)
# An excerpt may hold the lines of a key without the line that announces it.
_KEY_LINE = compile_late(
    r"(?<!\S)(?=[^\sa-z]{0,40}[a-z])(?=[^\sA-Z]{0,40}[A-Z])(?=[^\s\d]{0,63}\d)(?!(?:[^\s/]{0,60}/){5})"
    r"(?:[A-Za-z0-9+/]{64}|[A-Za-z0-9+/]{70}|[A-Za-z0-9+/]{76})(?=\\n|\r?$)",
    re.MULTILINE,
)
_KEY_LINE_CLUE = compile_late(r"(?<!\S)[a-z0-9+/]{64}")
_TOKEN_CLUE = compile_late(
    r"sk[-_]|nvapi-|gl[pdr]|pypi-|xox|xapp-|hf_|gh[pousr]_|npm_|r8_|api_org|rk_|_pat_|wandb_v1"
    r"|a[ks]ia|aiza|dapi|ya29|hvs\.|eyj"
)
# A job's name joins its words with - or _, so a token may follow either.
_TOKEN = compile_late(
    r"""(?<![A-Za-z0-9])(?:
        (?:sk|nvapi|glpat|gldt|glrt|pypi|xox[a-z]|xapp)-
            (?:(?<![\w-]sk-)(?=[a-z_-]{0,60}[A-Z0-9])|(?=[\w-]{0,20}[A-Za-z0-9]{16}))[\w-]{16,}+
      | (?:hf|gh[pousr]|npm|gsk|r8|api_org|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{16,}+
      | (?:github_pat|wandb_v1|dckr_pat)_[\w-]{20,}+
      | (?:AKIA|ASIA)[A-Z0-9]{16}
      | AIza[\w-]{30,}+
      | dapi[0-9a-f]{32}
      | (?:ya29|hvs)\.[\w.-]{20,}+
      | eyJ[\w-]{8,500}+\.[\w-]{8,}+(?:\.[\w-]*+)?
    )""",
    re.VERBOSE | re.ASCII,
)

_LOGIN = compile_late(r"://(?P<user>[^\s/:\[]{0,200}+):(?P<rest>(?:(?!://)\S){1,500})@(?!sha256:)")
_PORT = compile_late(r"(?:22|80|443|\d{4,5})[/?#,;\"')]")
_HOST_AND_PATH = compile_late(r"@[a-z0-9-]+(?:\.[a-z0-9-]+)+(?::\d+)?[/?,\"']")
_WEB_SCHEMES = ("http", "https", "docker", "oras", "ssh", "git", "tcp")

# Each has a clue, which is in every match and quick to look for. The group is the secret.
_AFTER_PHRASE = tuple(
    (clue, compile_late(pattern))
    for clue, pattern in (
        ("://", r"://([\w.~-]{20,500}+)(?=@)"),
        (
            "=",
            r"[?&;](?:sig|signature|key|code|auth|authz|policy|awsaccesskeyid"
            r"|x-(?:amz|goog)-(?:signature|credential))=([^\s&\"'<>]++)",
        ),
        ("hooks", r"(?:hooks\.slack\.com/\w{1,20}/|discord(?:app)?\.com/api/webhooks/)([\w/-]++)"),
        (
            "auth",
            r"\bauthorization\\?[\"']?[ \t]{0,4}[:=,][ \t]{0,4}b?\\?[\"']?(?:(?:bearer|basic|token"
            r"|negotiate|digest|apikey|aws4-hmac-sha256)[ \t]{1,4}([^\r\n\"'\\]++)"
            r"|([\w.~+/=-]{16,}+))",
        ),
        (
            "auth",
            r"""auth(?: ?= ?)?\(['"][^'"\r\n]{0,200}+['"], ?(?:'([^'\r\n]++)'|"([^"\r\n]++)")\)""",
        ),
        (
            "bearer",
            r"\bbearer[ \t]{1,4}(?=[a-z]{0,15}[\d_.~+/-][\w.~+/=-]|[a-z]{16})([\w.~+/=-]{8,}+)",
        ),
        ("cookie", r"\b(?:set-)?cookie[\"']?:[ \t]{0,4}[\"']?(?=[\w-]{1,60}=)([^\r\n\"']++)"),
        ("pass", r"\blogin \S{1,100}+\s{1,8}password (\S++)(?<!\.)"),
        ("pass", r"(?:with|encrypted|set) password '([^'\r\n]++)'"),
        (
            "-stdin",
            r"\becho (?:-n )?[\"']?+(?!\$)(\S{1,500}?)[\"']? ?\|[^|\r\n]{1,200}--password-stdin",
        ),
        ("identified", r"identified by [\"']([^\r\n]{1,200}?)[\"'](?![^\s;,\"])"),
        ("</", r"<(?:password|secret|token|api_?key)>([^<\r\n]{1,2000}+)</"),
        ("jdbc:", r"jdbc:oracle:\w{1,8}:\w{1,60}/(\S{1,200})@"),
        ("@tcp(", r"\w:(\S{1,200})@tcp\("),
    )
)

_NAME = compile_late(
    r"pass(?:word|wd|phrase|code)?|pwd?|secret|credentials?|token|key|jwt|pat|auth"
)
# `name=value`, `name: value`, `('name', 'value')`, and Megatron's `name ..... value`.
_GAP = compile_late(
    r"""(?:_?\d{1,2}|_base)?(?:(?:\\?["'])?\]?[ \t]{0,8}(?:=>|[:=](?![:=])|\.{3,80}+ )[ \t]{0,8}"""
    r"""(?:b(?=["']))?|(?P<listed>\\?["'], ?(?=\\?["'][^-]))|(?P<blank>[ \t]{1,4}(?![-\s])))"""
)
_STRONG_KEY = compile_late(
    r"(?:api|access|secret|private|account|auth|license|licence|client|master|encryption|signing"
    r"|subscription|wandb|openai|hf|ngc|comet|aws)[ _.-]?\Z"
)
_OF_A_TOKENIZER = compile_late(
    r"(?:(?<![a-z])(?:pad|eos|bos|eod|unk|sep|cls|mask|special|next|last|first|start|end|stop|per"
    r"|image|unexpected|unknown|num|max)[ _-]?|/)\Z"
)
_OF_A_TABLE = compile_late(
    r"(?:sort|primary|foreign|partition|cache|routing|public|pub|host|index|group|hash|object|s3"
    r"|lookup|join|id|input|output|text|label|data|metric|row|column|config|state|dict)[_.-]\Z"
)
_OF_A_CONNECTION = compile_late(r"(?:uid|user id|dsn|server|database)=")
_SMALL_NUMBER = compile_late(r"\d{1,3}(?:\.\d+)?(?![^\s,;)])")
_OF_A_SENTENCE = compile_late(r"(?:is|was|or|and|to|must|option|flag|argument|requires)\s")
_SETS = ("setenv ", "configure set ", "config set ")
_RANDOM = compile_late(
    r"""(?:\\?["'])?(?=[A-Za-z+-]{0,40}\d)(?=[\d+-]{0,40}[A-Za-z])"""
    r"""(?:[A-Za-z0-9+]{16}|[0-9a-f]{8}-[0-9a-f]{4}-)"""
)
_A_PATH = compile_late(r"""(?:\\?["'])?(?:~?/|\.\.?/|[A-Z]:\\)(?![A-Za-z0-9]{0,40}+[+=])""")
_TOO_SHORT = compile_late(r"""["']?+[^\s"']{0,5}+(?![^\s"',;)}])""")
_DELIMITED = compile_late(rf"{QUOTED}(?!\w)|\{{(?:\}}\}}|[^}}\r\n]){{1,200}}+\}}(?=[;\s\"']|$)")
_BARE = compile_late(rf"{WORD_CHAR}++")
# In a URL's query and in a connection string, the next pair ends the value.
_BARE_AFTER = {
    "?": (_IN_QUERY := compile_late(rf"(?:(?!&[\w.-]{{1,40}}+=){WORD_CHAR})++")),
    "&": _IN_QUERY,
    ";": compile_late(
        rf"[^;\r\n\"'=]{{1,100}}+(?=;(?:[\w ]{{1,40}}+=|[\s\"']|$))"
        rf"|(?:(?!;[\w ]{{1,40}}+=){WORD_CHAR})++"
    ),
}


def private_keys(text: str, lower: str) -> list[Span]:
    spans = [key.span(1) for key in _PRIVATE_KEY.finditer(text)] if "-----b" in lower else []
    if len(text) >= 64 and _KEY_LINE_CLUE.search(lower):
        spans += [line.span() for line in _KEY_LINE.finditer(text)]
    return spans


def tokens(text: str, lower: str) -> list[Span]:
    return [token.span() for token in _TOKEN.finditer(text)] if _TOKEN_CLUE.search(lower) else []


def url_passwords(_text: str, lower: str) -> list[Span]:
    """People leave `/`, `@` and quotes in a URL's password unencoded, and errors then quote it."""
    spans = []
    for login in _LOGIN.finditer(lower) if "@" in lower else ():
        user, rest, start = login["user"], login["rest"], login.start("rest")
        if host := _HOST_AND_PATH.search(rest):
            rest = rest[: host.start()]
        is_host = "." in user or lower.endswith(_WEB_SCHEMES, 0, login.start())
        is_place = (is_host and _PORT.match(rest)) or (user.startswith("git@") and "/" in rest)
        if rest and not is_place and not lower.startswith("://user:password@host", login.start()):
            spans.append((start, start + len(rest)))
    return spans


def after_phrases(_text: str, lower: str) -> list[Span]:
    return [
        match.span(match.lastindex or 0)
        for clue, pattern in _AFTER_PHRASE
        if clue in lower
        for match in pattern.finditer(lower)
    ]


def named_values(text: str, lower: str) -> list[Span]:
    """The values of variables, keys and long flags whose names say that they are secret."""
    spans, at = [], 0
    while name := _NAME.search(lower, at):
        at = name.end()
        gap = _GAP.match(lower, at)
        if not gap or NO_SECRET.match(text, gap.end()):
            continue
        before = lower[max(0, name.start() - 48) : name.start()]
        start = name.start() - len(_qualifier(before))
        if not (_assigns(text, lower, start, gap) and _is_secret(text, before, name, gap)):
            continue
        if value := _DELIMITED.match(text, gap.end()):
            spans.append(unquoted(text, value.span()))
            at = value.end()
        elif value := _BARE_AFTER.get(text[start - 1 : start], _BARE).match(text, gap.end()):
            spans.append((value.start(), value.start() + len(value[0].rstrip(",;:)}") or value[0])))
            at = value.end()
    return spans


def unquoted(text: str, span: Span) -> Span:
    """`span` without the quotes at its two ends, if it has them."""
    start, end = span
    for quote in ('\\"', "\\'", '"', "'"):
        if text.startswith(quote, start, end) and text.endswith(quote, start + len(quote), end):
            return start + len(quote), end - len(quote)
    return span


def _qualifier(before: str) -> str:
    """The rest of the name, such as `--hf-` or `wandb_`."""
    return before[len(before.rstrip("abcdefghijklmnopqrstuvwxyz0123456789_.-")) :]


def _assigns(text: str, lower: str, start: int, gap: re.Match[str]) -> bool:
    """Whether the gap leads to a value. After a mere word, a blank or a comma does not."""
    if lower.startswith("--", start) or not (gap["blank"] or gap["listed"]):
        return True
    name = text[start : gap.start()]
    if gap["listed"]:
        return "_" in name and lower.endswith(("('", '("'), 0, start)
    return ("_" in name and lower.endswith(_SETS, 0, start)) or name in ("-storepass", "-keypass")


def _is_secret(text: str, before: str, name: re.Match[str], gap: re.Match[str]) -> bool:
    value = gap.end()
    if gap["blank"] and _OF_A_SENTENCE.match(text, value):
        return False
    if name[0] in ("pass", "key") and _SMALL_NUMBER.match(text, value):
        return False
    joined = before.endswith(("_", "-"))
    is_variable = joined and text[name.start() : name.end()].isupper()
    # "Invalid token: expired" is a sentence, where "password: hunter" is not.
    is_prose = gap[0] == ": " and bool(PROSE.match(text, value))
    match name[0]:
        case "password" | "passwd" | "passphrase" | "passcode":
            return not (name[0] == "passwd" and before.endswith("/"))
        case "pass":
            return joined or before.endswith(("ssh", "store", "key", "db"))
        case "pwd":
            in_connection = before.endswith(";") and bool(_OF_A_CONNECTION.search(before))
            return joined or in_connection or not (is_prose or _A_PATH.match(text, value))
        case "pw" | "pat" | "jwt" | "auth":
            alone = not before[-1:].isalnum()
            return (alone and bool(_RANDOM.match(text, value))) or (
                is_variable and name[0] != "auth"
            )
        case "token":
            return not (is_prose or _TOO_SHORT.match(text, value) or _OF_A_TOKENIZER.search(before))
        case "key" if not _STRONG_KEY.search(before):
            if _OF_A_TABLE.search(before) or _A_PATH.match(text, value) or is_prose:
                return False
            is_named = joined or (gap[0] != ": " and not before[-1:].isalnum())
            return is_variable or (is_named and bool(_RANDOM.match(text, value)))
    return not is_prose
