"""Slurm's sizes, durations and TRES lists. What is no such value, `Unknown` included, is None."""

import re

_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)([KMGTP]?)[nc]?", re.IGNORECASE)
_DURATION = re.compile(
    r"(?:([0-9]{1,9})-)?([0-9]{1,9})(?::([0-9]{1,2}))?(?::([0-9]{1,2}))?(?:\.[0-9]+)?"
)
_COUNT = re.compile(r"[0-9]{1,15}")
_LENGTH = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?([smhdw])")
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_FACTORS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40, "P": 2**50}
_MAX_BYTES = 2**63 - 1


def parse_count(text: str) -> int | None:
    """A whole number that is not negative and fits any consumer's integers."""
    return int(text) if _COUNT.fullmatch(text) else None


def parse_size_bytes(text: str, default_unit: str = "M") -> int | None:
    """`256M` or `2.93G`. The `n` or `c` (per node, per CPU) of old versions is passed over."""
    if not (match := _SIZE.fullmatch(text)):
        return None
    size = round(float(match[1]) * _FACTORS[match[2].upper() or default_unit])
    return size if size <= _MAX_BYTES else None


def parse_duration_s(text: str) -> int | None:
    """Minutes, `MM:SS`, `HH:MM:SS`, `D-HH`, `D-HH:MM` or `D-HH:MM:SS`, less any fraction."""
    if not (match := _DURATION.fullmatch(text)):
        return None
    days, first, second, third = (int(each or 0) for each in match.groups())
    if match[1] is None and match[4] is None:
        return first * 60 + second
    return days * 86400 + first * 3600 + second * 60 + third


def parse_length_s(text: str) -> float | None:
    """A length of time as people give it to finishd: `90s`, `20m`, `1.5h`, `2d` or `1w`."""
    found = _LENGTH.fullmatch(text.strip())
    return float(found[1]) * _UNITS_S[found[2]] if found else None


def parse_tres(text: str) -> dict[str, str]:
    """`cpu=4,mem=2G,gres/gpu=1` by name."""
    pairs = (entry.partition("=") for entry in text.split(","))
    return {name: value for name, equals, value in pairs if equals}


def gpu_count(tres: dict[str, str]) -> int | None:
    """None if no count of GPUs can be read. `gres/gpu:a100=4,gres/gpu=4` is four, not eight."""
    if "gres/gpu" in tres:
        return parse_count(tres["gres/gpu"])
    typed = [parse_count(value) for name, value in tres.items() if name[:9] == "gres/gpu:"]
    return sum(filter(None, typed)) if typed and None not in typed else None
