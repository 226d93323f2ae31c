import json
import os
import pickle

import pytest

from finishd_parsers.flight.dump import MAX_DUMP_BYTES, DumpError, parse_dump
from finishd_parsers.flight.plain_pickle import load_plain
from tests.support import dumps

CALLS = [*dumps.steps(2), dumps.transfer("recv 0<-1")]
HEAD = b"\x80\x02"


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_of_any_binary_protocol_says_what_json_does(protocol):
    tree = dumps.tree(CALLS * 300, world=2000)
    assert parse_dump(pickle.dumps(tree, protocol)) == parse_dump(json.dumps(tree).encode())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_that_an_editor_has_saved_is_read(encoding):
    text = json.dumps(dumps.tree(CALLS), indent=2).replace("\n", "\r\n")
    assert parse_dump(text.encode(encoding)) == parse_dump(dumps.pickled(CALLS))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_nothing_in_a_pickle_is_run(protocol, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(DumpError, match=r"GLOBAL|neither JSON nor a pickle"):
        parse_dump(pickle.dumps(dumps.tree(CALLS) | {"more": MakesFolder()}, protocol))
    assert not (tmp_path / "made").exists()


def _many_times_one_huge_entry():
    entry = dumps.call(1) | dict.fromkeys(map(str, range(1000)))
    return pickle.dumps({"version": "2.10", "entries": [entry] * 1000}, 2)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: b"", "empty"),
        (lambda: dumps.pickled(CALLS)[:-40], "cut short"),
        (lambda: dumps.as_json(CALLS)[:-40], "truncated"),
        (lambda: b"\x80" * (MAX_DUMP_BYTES + 1), "larger than 32 MiB"),
        (lambda: HEAD + b"}" * 2_000_000 + b".", "too many lists"),
        (lambda: HEAD + b"N" + b"\x85" * 600_000 + b".", "too many values"),
        (lambda: HEAD + b"N" * 5_000_000 + b".", "too many values"),
        (lambda: HEAD + b"Nr\xff\xff\xff\x7f.", "LONG_BINPUT"),
        (lambda: HEAD + b"X\xff\xff\xff\xffabc.", "damaged|cut short"),
        (lambda: HEAD + b"}" + b"Nq\x00" + b"h\x00\x86q\x00" * 100 + b"Ns.", "damaged"),
        (lambda: b'{"entries":' + b"[" * 100_000, "nested too deeply"),
        (lambda: b'{"version": "2.10", "entries": [7]}', "no dump of PyTorch"),
        (lambda: dumps.as_json([], groups={"1": [10**9]}), "has a rank that is not"),
        (lambda: pickle.dumps({"lr": 0.1}), "no flight-recorder dump"),
        (_many_times_one_huge_entry, "more than 100 fields"),
    ],
)
def test_what_is_damaged_or_out_of_all_proportion_is_refused_with_the_reason(make, why):
    with pytest.raises(DumpError, match=why):
        parse_dump(make())


def test_deep_or_circular_lists_do_no_harm():
    assert isinstance(load_plain(HEAD + b"]" * 300_000 + b"a" * 299_999 + b"."), list)
    circle = []
    circle.append(circle)
    (entry,) = parse_dump(dumps.pickled([dumps.call(1, input_sizes=circle)])).entries
    assert entry.shared_input is None
