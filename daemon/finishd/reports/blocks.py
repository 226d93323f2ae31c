"""A file, a packed file or standard input, as blocks of whole UTF-8 lines."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from finishd.errors import InputError
from finishd.reports.remarks import Progress, no_progress
from finishd.schedulers.offline import open_log
from finishd_parsers.text import decode

BLOCK_BYTES = 4 * 2**20

_LONGEST_LINE = 4 * 2**20
_NOT_TEXT = {
    b"PK\x03\x04": "a zip file or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
}


def input_name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_blocks(path: Path, progress: Progress = no_progress) -> Iterator[bytes]:
    """Each block ends with a newline, whatever line ends and encoding the file has.

    A line of many megabytes loses its middle.
    """
    chunks = _chunks(path, progress)
    first = next(chunks, b"")
    for magic, kind in _NOT_TEXT.items():
        if first.startswith(magic):
            raise InputError(f"{input_name(path)} is {kind}; give it as text, plain or gzipped")
    line_end = b"\r" if first.count(b"\r", 0, 2**16) > 2 * first.count(b"\n", 0, 2**16) else b"\n"
    rest = b""
    for chunk in itertools.chain([first], chunks):
        block = rest + chunk
        end = block.rfind(line_end) + 1
        rest = block[end:]
        if end:
            yield _tidy(block[:end], line_end)
        if line_end == b"\r":
            rest = rest.removeprefix(b"\n")
        if len(rest) > _LONGEST_LINE:
            rest = rest[: _LONGEST_LINE // 2] + rest[-_LONGEST_LINE // 2 :]
    if rest:
        yield _tidy(rest + line_end, line_end)


def _chunks(path: Path, progress: Progress) -> Iterator[bytes]:
    with open_log(str(path)) as log:
        packed = path.suffix in (".gz", ".bz2", ".xz")
        size = path.stat().st_size if path.is_file() and not packed else None
        parts: list[bytes] = []
        done = due = 0
        for part in log.chunks:
            parts.append(part)
            done += len(part)
            if done >= due + BLOCK_BYTES:
                yield b"".join(parts)
                parts, due = [], done
                progress(f"Reading {input_name(path)}", done, size)
        yield b"".join(parts)


def _tidy(block: bytes, line_end: bytes) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(line_end, b"\n")
    return block if block.isascii() else decode(block).encode()
