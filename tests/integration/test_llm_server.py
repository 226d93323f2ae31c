"""The protocol against llama.cpp. Its model is too small to be right, so only form is checked."""

import pytest

from finishd.config.llm import LlmConfig
from finishd.model.verdict import Evidence
from finishd.triage.llm import Answer, CannotTell, Failure, Model
from tests.support.llm import real_llm

EXCERPT = [Evidence(line=7, text="No space left on device")]


@pytest.fixture(scope="module")
def variables():
    with real_llm() as exported:
        yield exported


@pytest.fixture
def server(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_a_real_server_takes_our_request_and_keeps_to_our_schema(server):
    model = Model(LlmConfig(temperature=0, max_tokens=100, timeout_s=200))
    opinion = model.ask(EXCERPT, "f")
    print(opinion)
    assert model.counts["llm_calls"] == 1
    if isinstance(opinion, Answer):
        assert opinion.evidence == EXCERPT[0]
    else:
        assert opinion in (CannotTell(), Failure("it quoted a line that is not in the log"))


def test_a_real_server_refuses_a_wrong_key(server, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", "wrong")
    assert Model(LlmConfig()).ask(EXCERPT, "f") == Failure("its server answered with HTTP 401")
