"""Real workers behind a real daemon and a real RabbitMQ."""

import contextlib
import os
import signal
import threading

from finishd.broker.consumer import Consumer
from finishd.config.amqp import AmqpConfig
from finishd.model.message import encode, finished_message
from tests.support import labs
from tests.support.commands import finishd, running
from tests.support.labs import wait_until
from tests.support.llm import after_release, blames_last_line, mock_llm
from tests.support.records import slurm_record
from tests.support.verdicts import ending

WORDS = [
    "alpha",
    "bravo",
    "charlie",
    "delta",
    "echo",
    "foxtrot",
    "golf",
    "hotel",
    "india",
    "juliet",
    "kilo",
    "lima",
]


def consumers(rabbit, queue):
    if rabbit.depth(queue) is None:
        return 0
    with rabbit.channel() as channel:
        return channel.queue_declare(queue, passive=True).method.consumer_count


def test_a_worker_needs_a_broker():
    assert "--amqp-url" in finishd("worker", status=2).stderr


def test_a_consumer_outlives_a_queue_that_is_deleted_and_declared_again(rabbit, monkeypatch):
    monkeypatch.setattr("finishd.broker.consumer._IDLE_S", 0.6)
    exchange = rabbit.new_exchange()
    queue, amqp = f"{exchange}.triage", AmqpConfig(url=rabbit.url, exchange=exchange)
    consumer = Consumer(amqp, "triage", threading.Event(), prefetch=5)
    consumer.start()
    with contextlib.closing(consumer):
        for job_id in "123":
            wait_until(lambda: consumers(rabbit, queue), 30, "the consumer")
            with rabbit.channel() as channel:
                channel.queue_delete(queue)
                channel.queue_declare(queue, durable=True, arguments={"x-queue-type": "quorum"})
            rabbit.publish("", queue, encode(finished_message(ending(job_id=job_id))))
            (delivery,) = wait_until(lambda: consumer.take(1), 30, "the message")
            assert delivery.message.data.job_id == job_id
            delivery.ack()


def test_a_killed_worker_loses_no_verdict_and_poison_is_dead_lettered(rabbit, tmp_path):
    exchange = rabbit.new_exchange()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(labs.open_folder())
        model = stack.enter_context(mock_llm(after_release(blames_last_line("data"))))
        env = {
            "FINISHD_AMQP_URL": rabbit.url,
            "FINISHD_AMQP_EXCHANGE": exchange,
            "FINISHD_TRIAGE_IN_DAEMON": "false",
            "FINISHD_TRIAGE_WORKER_PREFETCH": "2",
            "FINISHD_SLURM_BIN_DIR": os.devnull,
            "FINISHD_LLM_BASE_URL": model.url,
        }
        workers = [stack.enter_context(running("worker", env=env)) for _ in range(3)]
        wait_until(lambda: consumers(rabbit, f"{exchange}.triage") == 3, 90, "three workers")
        poison = [b"\xff not JSON", b'{"type": "finishd.job.finished", "data": 1}']
        for body in poison:
            rabbit.publish(exchange, "finished.slurm.failed", body)

        records = [slurm_record(99)]
        for job_id, word in enumerate(WORDS, 1):
            (folder / f"slurm-{job_id}.out").write_text(f"the {word} mesh is inside out\n")
            records.append(slurm_record(job_id, exit_code=1, workdir=folder))
        (folder / "jobcomp").write_bytes(b"".join(records))
        finishd("run", "--once", "--slurm", folder / "jobcomp", "--state-dir", tmp_path, env=env)

        wait_until(lambda: len(model.calls) == 6, 90, "each worker to be busy with two jobs")
        assert rabbit.depth(f"{exchange}.verdicts") == 0
        workers[0].kill()
        model.release.set()
        verdicts = [each["data"] for each in rabbit.drain(f"{exchange}.verdicts", len(WORDS))]
        assert sorted(
            (int(v["job_id"]), v["evidence"][0]["text"].split()[1]) for v in verdicts
        ) == [*enumerate(WORDS, 1)]
        assert {(each["cause"], each["decided_by"]) for each in verdicts} == {("data", "llm")}
        assert sorted(rabbit.drain(f"{exchange}.dead", 2, decode=bytes)) == sorted(poison)
        assert [worker.stop() for worker in workers[1:]] == [0, 0]
        assert rabbit.depth(f"{exchange}.triage") == 0


def test_an_ending_stays_in_the_queue_until_the_broker_holds_its_verdict(rabbit, tmp_path):
    exchange = rabbit.new_exchange()
    env = {
        "FINISHD_AMQP_URL": rabbit.url,
        "FINISHD_AMQP_EXCHANGE": exchange,
        "FINISHD_TRIAGE_IN_DAEMON": "false",
    }
    with rabbit.channel() as channel:
        full = {"x-max-length": 0, "x-overflow": "reject-publish"}
        channel.queue_declare(f"{exchange}.verdicts", durable=True, arguments=full)
    (tmp_path / "jobcomp").write_bytes(slurm_record(1, state="TIMEOUT"))
    finishd("run", "--once", "--slurm", tmp_path / "jobcomp", "--state-dir", tmp_path, env=env)
    (rules := tmp_path / "rules").mkdir()
    env |= {"FINISHD_SLURM_BIN_DIR": os.devnull, "FINISHD_TRIAGE_RULES_DIR": str(rules)}
    with running("worker", env=env) as worker:
        wait_until(lambda: "messages_refused" in worker.log(), 60, "the broker's refusal")
        (rules / "site.toml").write_text("[[rule")
        worker.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reload_refused" in worker.log(), what="the refusal of bad rules")
    wait_until(lambda: rabbit.depth(f"{exchange}.triage") == 1, what="the ending's return")


def test_a_rules_verdict_does_not_wait_behind_endings_that_await_the_model(rabbit, tmp_path):
    exchange = rabbit.new_exchange()
    with labs.open_folder() as folder, mock_llm(after_release(blames_last_line("data"))) as model:
        env = {
            "FINISHD_AMQP_URL": rabbit.url,
            "FINISHD_AMQP_EXCHANGE": exchange,
            "FINISHD_TRIAGE_IN_DAEMON": "false",
            "FINISHD_SLURM_BIN_DIR": os.devnull,
            "FINISHD_LLM_BASE_URL": model.url,
        }
        texts = ["the mesh is inside out"] * 300 + ["OSError: [Errno 116] Stale file handle"]
        for job_id, text in enumerate(texts, 1):
            (folder / f"slurm-{job_id}.out").write_text(text)
        records = [slurm_record(n, exit_code=1, workdir=folder) for n in range(1, len(texts) + 1)]
        (folder / "jobcomp").write_bytes(b"".join(records))
        finishd("run", "--once", "--slurm", folder / "jobcomp", "--state-dir", tmp_path, env=env)
        with running("worker", env=env):
            [first] = rabbit.drain(f"{exchange}.verdicts", 1)
            model.release.set()
    assert (first["data"]["job_id"], first["data"]["decided_by"]) == ("301", "rule")
