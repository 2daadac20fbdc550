import pytest

from fleetprof.store.address import check_url, sentinel_address


def test_a_sentinel_url_gives_each_server_its_own_login_and_all_the_same_tls():
    address = sentinel_address(
        "rediss+sentinel://app:p%40ss@one,two:5000,[::1]:5001/my%20name/3"
        "?sentinel_username=watcher&sentinel_password=other&ssl_ca_certs=/ca.crt"
    )
    assert address.sentinels == [("one", 26379), ("two", 5000), ("::1", 5001)]
    assert address.name == "my name"
    tls = {"ssl": True, "ssl_ca_certs": "/ca.crt"}
    assert address.primary_options == {"username": "app", "password": "p@ss", "db": 3, **tls}
    assert address.sentinel_options.items() >= {"username": "watcher", "password": "other", **tls}.items()
    assert "db" not in address.sentinel_options
    assert sentinel_address("redis://one") is None


@pytest.mark.parametrize(
    "rest", ["one", "one/", "/name", "one,/name", "one:port/name", "one/name/db", "one/name?ssl_ca_certs=x"]
)
def test_a_wrong_sentinel_url_is_refused_without_showing_its_password(rest):
    with pytest.raises(ValueError, match=r"should look like|its scheme") as raised:
        check_url(f"redis+sentinel://:hunter2@{rest}")
    assert "hunter2" not in str(raised.value)
