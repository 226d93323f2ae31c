"""Files are read however they are packed and encoded."""

import bz2
import gzip
import json
import lzma
import os
import random
import subprocess
import sys

import pytest

from finishd.files.names import path_text

PACKERS = [gzip.compress, bz2.compress, lzma.compress]
NAME = "Œuvre–l’essai€"


def jobcomp(job_id, name, folder=b"/home/a"):
    return (
        b"JobId=%d UserId=a(1) GroupId=a(1) Name=%s JobState=FAILED Partition=p TimeLimit=1 "
        b"StartTime=2026-01-01T00:00:00 EndTime=2026-01-01T00:01:00 NodeList=n1 NodeCnt=1 "
        b"ProcCnt=1 WorkDir=%s ReservationName= Tres=cpu=1 Account= QOS= WcKey= Cluster=c "
        b"SubmitTime=2026-01-01T00:00:00 EligibleTime=2026-01-01T00:00:00 DerivedExitCode=0:0 "
        b"ExitCode=1:0 \n" % (job_id, name, folder)
    )


def piped(content, *args):
    command = [sys.executable, "-m", "finishd", *args]
    done = subprocess.run(command, input=content, capture_output=True, check=False)
    return done.stdout.decode() + done.stderr.decode()


def names(content):
    return [json.loads(line)["data"]["name"] for line in piped(content, "parse", "-").splitlines()]


@pytest.mark.parametrize("pack", PACKERS)
def test_a_packed_record_is_parsed(pack):
    assert names(pack(jobcomp(1, b"one")) + pack(jobcomp(2, b"two"))) == ["one", "two"]


@pytest.mark.parametrize("pack", PACKERS)
def test_a_packed_job_log_is_analysed(pack):
    log = f"KeyError: '{NAME}'\n".encode("utf-16")
    assert f"KeyError: '{NAME}'" in piped(pack(log), "analyze", "-")


@pytest.mark.parametrize(("pack", "name"), [(bz2.compress, "bzip2"), (lzma.compress, "xz")])
def test_damage_is_named(pack, name):
    assert f"damaged {name} file" in piped(pack(jobcomp(1, b"one"))[:-20], "parse", "-")


def test_a_bzip2_bomb_is_refused():
    assert "bunzip2" in piped(bz2.compress(b"\n" * 2**22) * 64, "parse", "-")


def test_each_name_and_folder_has_its_own_encoding():
    records = [
        jobcomp(1, NAME.encode(), "/home/josé".encode("latin-1")),
        jobcomp(2, NAME.encode("cp1252"), "/home/josé".encode()),
        jobcomp(3, "données".encode("latin-1")),
    ]
    assert names(b"\xef\xbb\xbf" + b"".join(records)) == [NAME, NAME, "données"]


def test_binary_data_in_a_job_log_does_not_garble_its_error():
    junk = random.Random(1).randbytes(200_000)
    log = b"start\n" + junk + f"\nKeyError: '{NAME}'\n".encode()
    assert f"KeyError: '{NAME}'" in piped(log, "analyze", "-")


def test_a_path_keeps_the_key_that_its_marks_are_stored_under():
    path = os.fsdecode(b"/\xef\xbb\xbf/caf\xc3\xa9\xe9\x92.log")
    assert path_text(path) == "/\ufeff/caféé\x92.log"
