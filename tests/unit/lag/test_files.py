from datetime import UTC, datetime, timedelta

from fleetprof.lag.files import save_and_rotate

NOON = datetime(2026, 3, 1, 12, 0, 0, 250_000, UTC)


def test_files_are_named_by_time_and_never_overwritten(tmp_path):
    paths = [save_and_rotate(tmp_path / "new", body, NOON, 7, keep=5) for body in (b"a", b"b")]
    assert [path.name for path in paths] == [
        "lag-2026-03-01T12-00-00.250Z-pid7.svg",
        "lag-2026-03-01T12-00-00.250Z-pid7-2.svg",
    ]
    assert [path.read_bytes() for path in paths] == [b"a", b"b"]


def test_rotation_keeps_the_newest_and_touches_nothing_else(tmp_path):
    others = {
        tmp_path / name for name in ("lag-notes.svg", "lag-2020-01-01T00-00-00.000Z-pid1.svg.bak", "a.svg")
    }
    for path in others:
        path.touch()
    folder, link = (tmp_path / f"lag-2020-01-01T00-00-00.000Z-pid{pid}.svg" for pid in (2, 3))
    folder.mkdir()
    link.symlink_to(tmp_path / "a.svg")
    saved = [save_and_rotate(tmp_path, b"", NOON + timedelta(hours=n), 100 - n, keep=2) for n in range(15)]
    assert set(tmp_path.iterdir()) == {*others, folder, link, *saved[-2:]}


def test_the_new_file_stays_when_the_clock_went_back(tmp_path):
    save_and_rotate(tmp_path, b"", NOON, 7, keep=1)
    new = save_and_rotate(tmp_path, b"", NOON - timedelta(days=1), 7, keep=1)
    assert list(tmp_path.iterdir()) == [new]
