"""How a line is said: as a fatal error, as a warning, or only as a quotation."""

import re
from enum import Enum, auto

from finishd.triage.scan.prefixes import without_prefix

_CODE = re.compile(
    r"\s+(?:File \"[^\"]*\", line \d|raise [\w.]+(?:\(|$| from )|except [\w.(, )]+:"
    r"|(?:assert|if|elif|return) .*[(=:]|(?:print|warnings\.warn|log\w*\.\w+)\(|at [\w.$/<>]+\()"
    r"|frame #\d+: |\+{1,4} (?:echo|printf|grep|export|trap) |#(?:SBATCH|BSUB) |│ +(?:❱ +)?\d+ "
    r"|\s*[a-z]+(?:_[a-z]+)+ ?[:=] ?\w+,?$|\s*[a-z]\w* \.{4,} (?!.*(?i:fail|error))"
)
_CODE_AFTER_PREFIX = re.compile(r"""    (?:raise|except) \w|(?:\|\||&&|;|  ) ?echo ["'][^"']*$""")
_SAMPLE = re.compile(
    r"(?i)(?:^|[\s\[{(\"'])(?:prompt|(?:sample|generated|input|output|decoded)[ _](?:text|output)"
    r"|generat(?:ed|ion)|prediction|completion|(?:sample|example)(?: #?\d+)?(?=\]?: [\"'])"
    r"|(?:text|content)(?=[\"']))[\]\"']?(?: #?\d+)? ?[:=]"
)
_WARNING = re.compile(
    r"(?<![=\w])(?<!NCCL )(?:WARN(?:ING)?|\w*[Ww]arning|DEBUG)\b(?![=/.])"
    r"|NCCL INFO|\[W(?:\d{3,4} |::| )|(?:^|[ :])W\d{4} \d\d:|\d: [WI] \w+/"
)
_SURVIVED = re.compile(
    r"(?i)(?<!not )(?<!after )\b(?:retrying|will retry|trying again|skipping|ignoring"
    r"|fall(?:ing|s)? back|continuing|non-?fatal|recovered|is retried)\b|[:(] ?ignored\b"
)
EXCEPTION = re.compile(r"\b(?:[A-Z]\w{0,60})?(?:[a-zA-Z]Error|Exception)(?::| *$)|what\(\): ")
_FATAL = re.compile(
    r"(?i)\bfatal\b|\babort|\bpanic|segmentation|core dumped|with exception|\bsevere\b"
    r"|\bassertion\b|cuda (?:error|failure)|nccl warn|srun: error|slurmstepd"
)
# The one list of complaint words. The first part says that something failed. The second may also
# stand in a healthy log, so it only marks a line as worth reading for a hint.
_NOT_DENIED = (
    r"(?i)(?<![\w/.=-])(?<!no )(?<!\b0 )(?<!zero )(?<!never )(?<!nothing )(?<!none )(?<!without )"
    r"(?<!without an )(?<!without any )(?<!no fatal )(?<!without fatal )(?<!free of )"
)
_NOT_A_COUNT = (
    r"(?!(?: rate| count)?[\"']? ?[=:] *(?:0(?![\w:])|false|none|null|-;|-?\d+\.\d+(?![\d.])"
    r"|\d+e-\d))"
)
# Solvers and statistics measure errors.
_ERROR = (
    r"(?<!\bl[12] )(?<!\brms )(?<!squared )(?<!square )(?<!absolute )(?<!relative )"
    r"(?<!truncation )error{}"
    r"(?! (?:norm|estimate|bar|tolerance|bound|free\b)"
    r"|(?: rate)?(?: of| is)? -?\d+(?:\.\d+|e-\d+)(?![\d.:]))"
)
_FAILED = (
    rf"{_ERROR.format('')}|fail(?:ed|ure)|fatal|abort(?:ed|ing)?|exception|traceback|panic"
    r"|crash(?:ed)?|killed|died|cannot|can't|could ?not|couldn't|unable to|not found|denied|refused"
    r"|g[ai]v(?:e|ing) up|bailing|exit (?:code|status) [1-9]"
)
_FAILURE = re.compile(rf"{_NOT_DENIED}(?:{_FAILED}){_NOT_A_COUNT}(?![\w/-])")
_COMPLAINT = re.compile(
    rf"{_NOT_DENIED}(?:(?:{_FAILED}|{_ERROR.format('s')}|err(?=:)|fail(?:s|ing)?|killing|can not"
    r"|not (?:respond\w+|enough|available)|does not exist|timed out|nccl warn"
    r"|time-?out (?:from|while|waiting|after|on|in|during|expired|reached|occurred))"
    rf"{_NOT_A_COUNT}"
    # These also name counters and people.
    r"|(?:lost|dead|exceed(?:ed|s)|unreachable|unavailable|unresponsive|unhealthy|insufficient"
    r"|out of \w* ?(?:memory|space)|terminat(?:ed|ing)|interrupted|preempted|evicted|diverged"
    r"|(?:is|went) down|(?:requires|needs) more|no longer|unexpected(?:ly)?|disconnected|dropped"
    r"|socket closed|blocked for more|(?-i:hang|hung|stuck)|stalled|deadlock(?:ed)?)"
    r"(?![\w ]{0,20}[\"']? ?[=:] *(?:\d+(?![\w:.])|\d+\.\d+(?![\d.])|false|none)))(?![\w/-])"
)


class Severity(Enum):
    FATAL = auto()
    """Said as programs say their last words."""
    PLAIN = auto()
    MILD = auto()
    """A warning, or an error that was retried, handled or ignored."""


def is_quoted(line: str, at: int) -> bool:
    """Whether the text at `at` is source code, a setting or a data sample."""
    if _CODE.match(line) or _CODE.match(without_prefix(line)):
        return True
    if _CODE_AFTER_PREFIX.search(line, 0, at + 1):
        return True
    sample = _SAMPLE.search(line, 0, at)
    return sample is not None and "error" not in line[: sample.start()].lower()


def is_uncaught(line: str) -> bool:
    """Whether an exception starts the line, as it does at the end of a traceback."""
    exception = EXCEPTION.search(line)
    return exception is not None and " " not in without_prefix(line[: exception.start()]).lstrip()


def failure_in(line: str) -> re.Match[str] | None:
    """Those words of a complaint that are enough to take a log for a failed job's."""
    return _FAILURE.search(line)


def complaint_in(line: str) -> re.Match[str] | None:
    """The words by which a line says that something went wrong."""
    return _COMPLAINT.search(line) or EXCEPTION.search(line)


def severity_of(line: str, at: int) -> Severity:
    """`at` is where the matched words end: a warning's label comes before."""
    exception = EXCEPTION.search(line)
    if _WARNING.search(line, 0, min(at, exception.start()) if exception else at):
        return Severity.MILD
    if is_uncaught(line):  # Its message may say anything.
        return Severity.FATAL
    if _SURVIVED.search(line):
        return Severity.MILD
    return Severity.FATAL if exception or _FATAL.search(line) else Severity.PLAIN
