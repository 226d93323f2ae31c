"""The steps and checkpoints of many programs, and of a site's own."""

import io
import json

import pytest

from finishd.triage.logs import Log, Scanner, analyze
from finishd.triage.rules.load import load_rules
from tests.support.commands import finishd
from tests.support.joblogs import ECC, text, traceback, verdict_of

SITE = """
[[rule]]
id = "site.sweep"
role = "step"
pattern = 'sweep (?P<step>\\d+) took (?P<seconds>[\\d.]+)'

[[rule]]
id = "site.dump"
role = "checkpoint"
pattern = 'state dumped'
"""
SWEEPS = [f"sweep {n} took 1.5" for n in range(1, 31)]


@pytest.mark.parametrize(
    ("step", "checkpoint", "time_ms", "log"),
    [
        (90, 80, 2000, ["2026-01-16 07:00:00,0 INFO step 80/99 loss 2.1", "Saved checkpoint to last.pt", "2026-01-16 07:00:20,0 INFO step 90/99 loss 2.0"]),
        (20, 320, 500, ["Epoch 3:  20%|##  | 20/100 [00:10<00:40,  2.00it/s, v_num=0]", "Saved checkpoint to last.pt"]),
        (510, 500, 1310, ["Model weights saved in out/checkpoint-500/model.safetensors", " 51%|###  | 510/1000 [11:08<10:41,  1.31s/it]"]),
        (200, 200, None, ["[Rank 0] step=200, skipped=0, lr=[0.001]", "[Torch] Checkpoint global_step200 is ready now!"]),
        (10, 10, None, ["INFO - step: 10  loss:  8.1  tps: 5,100", "INFO - Finished saving the checkpoint in 4.1 seconds."]),
        (109, 100, 1200, ["Async checkpoint save for step 100 (a.ckpt) finalized successfully.", "Training epoch 1, iteration 9/99 | lr: 0.1 | global_step: 109 | train_step_timing in s: 1.2"]),
        (469, 3, 8, ["469/469 [=====] - 4s 8ms/step - loss: 0.35", "Epoch 3: saving model to a.keras"]),
        (4100, 4000, None, ["Writing checkpoint, step 4000 at Fri Jan 16", "step 4100, will finish Fri Jan 16"]),
        (500, 500, 20, ["TIMING: 500  CPU: 10.1, 0.02/step  Wall: 10.3, 0.02/step, 1 hours", "FINISHED WRITING RESTART COORDINATES"]),
    ],
)  # fmt: skip
def test_a_programs_steps_and_checkpoints_are_known(step, checkpoint, time_ms, log):
    verdict = verdict_of(log, traceback(ECC))
    progress = verdict.progress
    assert (progress.last_iteration, progress.last_checkpoint) == (step, checkpoint)
    assert (progress.mean_iteration_time_ms, verdict.resumable) == (time_ms, True)


def test_a_site_adds_the_steps_and_checkpoints_of_its_own_program(tmp_path):
    (tmp_path / "site.toml").write_text(SITE)
    log = Log(io.BytesIO(text(SWEEPS[:20], "state dumped", SWEEPS[20:], traceback(ECC))))
    progress = analyze(Scanner(load_rules(tmp_path)), [log]).verdict.progress
    assert (progress.last_iteration, progress.last_checkpoint) == (30, 20)
    assert progress.mean_iteration_time_ms == 1500


@pytest.mark.parametrize(
    "lines",
    [
        SWEEPS,
        [f"2026-01-16 07:{n * 3 // 60:02}:{n * 3 % 60:02} step {2 * n}/99" for n in range(30)],
    ],
)
def test_the_speed_report_works_wherever_steps_have_times(tmp_path, lines):
    (tmp_path / "site.toml").write_text(SITE)
    (log := tmp_path / "job.out").write_bytes(text(lines))
    done = finishd("report", "megatron", log, "--rules-dir", tmp_path, "--json")
    assert json.loads(done.stdout)["runs"][0]["iteration_time_ms"]["avg"] == 1500
