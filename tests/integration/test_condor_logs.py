"""What a real HTCondor writes today, in each format, read as the daemon reads it."""

from datetime import UTC, datetime

from finishd.config.zone import find_zone
from tests.support import labs
from tests.unit.schedulers.reading import read

SUBMIT = """
executable = /bin/sh
arguments = "-c 'exit 3'"
transfer_executable = false
request_memory = 64
log = {name}.log
{extra}
queue
"""
FORMS = {
    "text": "",
    "json": "+UserLogUseXML = 2",
    "xml": "log_xml = true",
    "held": "on_exit_hold = ExitCode =!= 0\njob_ad_information_attrs = Owner,Iwd,ExitCode,ExitBySignal",
}


def endings(path):
    batch = read(
        "condor", path.read_bytes(), zone=find_zone(None), final=False, written_at=datetime.now(UTC)
    )
    assert batch.malformed == []
    return batch.endings


def test_each_format_of_a_user_log_agrees_with_the_global_log(condor):
    folder = condor.workdir()
    for name, extra in FORMS.items():
        condor.run(
            "condor_submit",
            "-",
            stdin=SUBMIT.format(name=name, extra=extra),
            user=labs.USER,
            cwd=folder,
        )
    found = {
        name: labs.wait_until(lambda n=name: endings(folder / f"{n}.log"), 90)[-1] for name in FORMS
    }
    condor.run("condor_rm", found["held"].job_id)
    assert {name: (each.state, each.exit_code) for name, each in found.items()} == {
        **dict.fromkeys(("text", "json", "xml"), ("failed", 3)),
        "held": ("held", 3),
    }
    assert found["held"].workdir == str(folder)
    assert {found[name].memory_requested_bytes for name in ("text", "json", "xml")} == {64 * 2**20}
    assert all(each.nodes and each.started_at and each.submitted_at for each in found.values())
    ids = {each.attempt_id for each in found.values()}
    labs.wait_until(lambda: ids <= {each.attempt_id for each in endings(condor.log)})
