"""Unpickle plain data from a stranger: lists, dicts, text and numbers, and nothing that runs.

Every opcode is checked against a list before Python's own unpickler sees any. The check is a
regular expression, since a loop in Python takes too long for the dumps of a thousand ranks.
"""

import io
import pickle
import pickletools
import re
import sys

MAX_CONTAINERS = 1_000_000
"""An empty dict takes one byte in a file and 64 in memory. This also bounds the depth."""

_RUN = 4096
_MAX_STEPS = 500_000
_MAX_OPCODES = 4_000_000
_SHORT = range(256)
_PLAIN = re.compile(
    b"(?:%s){1,%d}+"
    % (
        b"|".join(
            [
                rb"[hqK].",  # BINGET, BINPUT, BININT1
                rb"[(\]}aesuN\x88\x89\x94]",  # Marks, lists, dicts, None, booleans, MEMOIZE
                rb"M..|J....|G.{8}",
                # The unpickler makes room for the highest index in the memo, so it stays small.
                rb"[jr]..[\x00-\x0f]\x00",
                rb"\x8a(?:%s)" % b"|".join(rb"\x%02x.{%d}" % (n, n) for n in range(10)),
                rb"X(?:%s)" % b"|".join(rb"\x%02x\0\0\0.{%d}" % (n, n) for n in _SHORT),
                rb"\x8c(?:%s)" % b"|".join(rb"\x%02x.{%d}" % (n, n) for n in _SHORT),
            ]
        ),
        _RUN,
    ),
    re.DOTALL,
)
_OPCODE_NAMES = {each.code.encode("latin-1"): each.name for each in pickletools.opcodes}
_TUPLES = (pickle.EMPTY_TUPLE, pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        raise pickle.UnpicklingError("it names a global")

    def persistent_load(self, made: tuple[object, ...] | str) -> object:
        """Gets each tuple and each long text, which could be costly keys of a dict.

        Hashing nested tuples can take for ever or overflow the stack, and a list is no key.
        """
        return sys.intern(made) if isinstance(made, str) else list(made)


def load_plain(data: bytes) -> object:
    """Tuples become lists. Raises ValueError, whose text says what is wrong with the data.

    Parts of the result may be shared or hold themselves, so never walk it to its full depth.
    """
    if data.count(pickle.EMPTY_LIST) + data.count(pickle.EMPTY_DICT) > MAX_CONTAINERS:
        raise ValueError("it holds too many lists and dicts")
    checked = _checked(data)
    try:
        return _Unpickler(io.BytesIO(checked)).load()
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError, AttributeError, LookupError):
        raise ValueError("the pickle is damaged") from None


def _checked(data: bytes) -> bytes:
    parts = []
    at = opcodes = 0
    for _ in range(_MAX_STEPS):
        if run := _PLAIN.match(data, at):
            parts.append(run[0])
            opcodes += min(run.end() - at, _RUN)
            at = run.end()
        if opcodes > _MAX_OPCODES:
            break
        opcode = data[at : at + 1]
        if opcode in _TUPLES:
            parts.append(opcode + pickle.BINPERSID)
            at += 1
        elif opcode == pickle.BINUNICODE:
            end = at + 5 + int.from_bytes(data[at + 1 : at + 5], "little")
            parts += data[at:end], pickle.BINPERSID
            at = end
        elif opcode == pickle.FRAME:
            at += 9  # Frames are optional, and what is added here would falsify their lengths.
        elif opcode == pickle.PROTO:
            at += 2
        elif opcode == pickle.STOP:
            return b"".join([*parts, opcode])
        elif not run:
            raise ValueError(_refusal(data, at))
    raise ValueError("it holds too many values")


def _refusal(data: bytes, at: int) -> str:
    known = _OPCODE_NAMES.get(data[at : at + 1])
    if pickle.STOP not in data[-2:] and len(data) - at < 260:
        return "the pickle is cut short"
    if known is None:
        return "the pickle is damaged"
    return f"byte {at:,} of the pickle is {known}, and only plain data of a sane size is read"
