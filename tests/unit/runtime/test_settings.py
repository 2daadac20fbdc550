from fleetprof.runtime import settings
from fleetprof_workers.agent.settings import AgentSettings


def test_a_repeatable_variable_is_split_at_commas_but_a_flag_is_not(monkeypatch):
    monkeypatch.setattr(settings, "set_up_logging", lambda *_, **__: None)
    monkeypatch.setenv("FLEETPROF_ALLOW_USER", "web, batch")
    flags = ["--url", "http://127.0.0.1", "--token", "t", "--deny-command", "*a,b*", "--deny-command", "c"]
    loaded = settings.load_settings(AgentSettings, "agent", flags)
    assert (loaded.allow_user, loaded.deny_command) == (["web", "batch"], ["*a,b*", "c"])
