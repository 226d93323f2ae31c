import pytest

from finishd.config.load import load_config
from finishd.errors import ConfigError


@pytest.fixture
def file(tmp_path):
    return tmp_path / "finishd.toml"


def test_flags_beat_variables_which_beat_the_file(file, monkeypatch):
    file.write_text('state_dir = "file"\nretention_days = 1\ntimezone = "UTC"\n')
    monkeypatch.setenv("FINISHD_STATE_DIR", "variable")
    monkeypatch.setenv("FINISHD_RETENTION_DAYS", "2")
    config = load_config(file, {"state_dir": "flag", "timezone": None})
    assert (config.state_dir, config.retention_days, config.timezone) == ("flag", 2, "UTC")


def test_variables_are_named_after_keys_or_flags(monkeypatch):
    monkeypatch.setenv("FINISHD_AMQP_LEGACY_FINISH", "true")
    monkeypatch.setenv("FINISHD_LSF", "/a, /b")
    monkeypatch.setenv("FINISHD_RESTART", "enforce")
    monkeypatch.setenv("FINISHD_PORT", "tcp://set-by-kubernetes")
    config = load_config()
    assert config.amqp.legacy_finish
    assert (config.lsf.logs, config.restart.mode) == (("/a", "/b"), "enforce")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_works(file, encoding):
    file.write_bytes('[lsf]\r\nlogs = "/lsf/größe"\r\n'.encode(encoding))
    assert load_config(file).lsf.logs == ("/lsf/größe",)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[amqp]\nwindows = 5", "unknown key amqp.windows (did you mean window?)"),
        ("[slrum]", "unknown key slrum (did you mean slurm?)"),
        ("[amqp]\nstate_dir = 'x'", "unknown key amqp.state_dir (did you mean state_dir?)"),
        ("restart = 'off'", "restart must be a section"),
        (
            "[restart]\nmode = 'dryrun'",
            "restart.mode: 'dryrun' is not allowed (did you mean dry-run?)",
        ),
        ("[amqp]\nqueues = ['verdict']", "did you mean verdicts?"),
        ("[amqp]\nwindow = 0", "amqp.window: expected `int` >= 1"),
        ("timezone = 'Mars'", "unknown timezone 'Mars'"),
        ("[lsf]\nlogs = /x", "line 2"),
        ("x = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_file_and_remedy(file, text, said):
    file.write_text(text)
    with pytest.raises(ConfigError) as raised:
        load_config(file)
    assert str(raised.value).startswith(f"{file}: ")
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("FINISHD_AMQP_URI", "did you mean FINISHD_AMQP_URL"),
        ("FINISHD_AMQP_WINDOW", "FINISHD_AMQP_WINDOW: amqp.window: expected `int`"),
    ],
)
def test_a_mistaken_variable_is_named(monkeypatch, name, said):
    monkeypatch.setenv(name, "many")
    with pytest.raises(ConfigError, match=said):
        load_config()
