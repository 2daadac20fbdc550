import pytest

from fleetprof.cli.reach.host_lists import hosts_in
from fleetprof.common.errors import RequestRefused


@pytest.mark.parametrize(
    ("given", "hosts"),
    [
        ("web-1", "web-1"),
        ("ada@node[1-3].lab", "ada@node1.lab ada@node2.lab ada@node3.lab"),
        ("gpu[08-10,12],login", "gpu08 gpu09 gpu10 gpu12 login"),
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
        ("ssh://[::1]:2222", "ssh://[::1]:2222"),
    ],
)
def test_ranges(given, hosts):
    assert hosts_in(given) == hosts.split()


@pytest.mark.parametrize("given", ["n[4-1]", "n[1-]", "n[1,,2]", "n[1-40]x[1-40]", "@/no/such/file"])
def test_what_is_no_list_is_refused(given):
    with pytest.raises(RequestRefused):
        hosts_in(given)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_save_it(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    text = "# Zoë's\r\n  n1 slots=8\r\n\r\nn[1-2]\t# again\r\nn3"
    for name in ("hostfile", "web"):
        (tmp_path / name).write_bytes(text.encode(encoding))
    assert hosts_in("hostfile") == hosts_in("@web") == hosts_in("./web") == ["n1", "n2", "n3"]
    assert hosts_in("web") == ["web"]
