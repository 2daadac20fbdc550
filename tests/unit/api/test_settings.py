import pytest

from fleetprof.api.settings import ApiSettings
from fleetprof.runtime.settings import load_settings


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--redis-url"),
        (["--redis-url", "localhost:hunter2"], "should look like"),
        (["--redis-url", "unix:///none", "--host", "0.0.0.0"], "--insecure"),
        (["--redis-url", "unix:///none", "--admin-token", "same", "--agent-token", "same"], "must differ"),
    ],
)
def test_wrong_settings_are_named(flags, words, capsys, monkeypatch):
    for name in ApiSettings.model_fields:
        monkeypatch.delenv(f"FLEETPROF_{name.upper()}", raising=False)
    with pytest.raises(SystemExit) as exited:
        load_settings(ApiSettings, "fleetprof-api", flags)
    message = capsys.readouterr().err
    assert (exited.value.code, words in message, "hunter2" in message) == (2, True, False)
