import shlex

import pytest

from fleetprof_workers.probe.process.roles import RoleClues, role_of

SPAWN = "python -c 'from multiprocessing.spawn import spawn_main; spawn_main()' --multiprocessing-fork"


def role(command, parent=None, *, name="python", fork=False, variables=None):
    arguments = shlex.split(command) if command.startswith("python") else [command]
    return role_of(RoleClues(arguments, name, fork, variables or {}), parent)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python /venv/bin/gunicorn app:wsgi", "gunicorn-master"),
        ("python -u -X dev -m gunicorn app:wsgi", "gunicorn-master"),
        ("gunicorn: worker [app]", "gunicorn-worker"),
        ("python -m uvicorn app:asgi", "uvicorn-worker"),
        ("python /venv/bin/uvicorn app:asgi --workers=4", "uvicorn-master"),
        ("python /venv/bin/celery -A app worker", "celery-master"),
        ("python /venv/bin/celery -A app worker -P solo", "celery-worker"),
        ("python /venv/bin/celery -A app beat", ""),
        ("[celeryd: celery@a:MainProcess] -active- (worker)", "celery-master"),
        ("[celeryd: celery@a:ForkPoolWorker-1]", "celery-worker"),
        ("python /venv/bin/torchrun --nproc-per-node 8 train.py", "training-launcher"),
        ("python -m torch.distributed.run train.py", "training-launcher"),
        ("ray::Trainer.step", "ray-actor"),
        ("ray::IDLE", "ray-worker"),
        ("ray::train()", "ray-worker"),
        ("ray::Trainer.step()", "ray-actor"),
        ("ray::ServeReplica:shop:Checkout.handle_request", "ray-actor"),
        ("ray::ReadCache", "ray-actor"),
        ("ray::Writer", "ray-actor"),
        ("ray::MapWorker(MapBatches(Model)).submit", "ray-actor"),
        ("ray::MapBatches(resize)", "ray-worker"),
        ("ray::ReadParquet->SplitBlocks(2)", "ray-worker"),
        ("ray::ReadCSV", "ray-worker"),
        ("ray::Write", "ray-worker"),
        ("ray::DashboardAgent", "ray-daemon"),
        ("ray::RuntimeEnvAgent", "ray-daemon"),
        ("ray::SPILL_SpillWorker", "ray-daemon"),
        ("ray-dashboard-JobHead-0 (python -c from multiprocessing.spawn import spawn_main)", "ray-daemon"),
        ("python -u /venv/site-packages/ray/_private/log_monitor.py --logs-dir=/tmp", "ray-daemon"),
        ("python -m ray.util.client.server --port=10001", "ray-daemon"),
        ("python lint.py /venv/site-packages/ray/dashboard/agent.py", ""),
        ("python /venv/bin/fleetprof cpu --match gunicorn", "fleetprof-cli"),
        ("python -m fleetprof up", "fleetprof-cli"),
        ("python /venv/bin/fleetprof-api", "fleetprof-api"),
        ("python -m fleetprof_workers.dispatcher.main", "fleetprof-worker"),
        ("python /venv/bin/fleetprof-agent", "fleetprof-agent"),
        ("python3 /usr/local/bin/outlast fleetprof-agent", "fleetprof-agent"),
        ("python app.py --server gunicorn fleetprof", ""),
        ("python", ""),
        ("python -m", ""),
        ("", ""),
    ],
)
def test_a_role_comes_from_the_program_and_not_its_arguments(command, expected):
    assert role(command) == expected


def test_a_childs_role_comes_from_its_parent():
    assert role("python gunicorn", "gunicorn-master", fork=True) == "gunicorn-worker"
    assert role("python gunicorn", "gunicorn-worker", fork=True) == "multiprocessing-child"
    assert role(SPAWN, "uvicorn-master") == "uvicorn-worker"
    assert role("python train.py", "training-launcher") == "training-rank"
    assert role(SPAWN, "training-rank", variables={"RANK": "1"}) == "data-loader"
    assert role("python train.py", "", name="pt_data_worker", fork=True) == "data-loader"
    assert role("python tool.py", "gunicorn-master") == ""


def test_a_daemon_is_not_taken_for_a_worker():
    assert role("python gunicorn --daemon", None, fork=True) == "gunicorn-master"


@pytest.mark.parametrize(
    ("command", "first", "its_fork"),
    [
        ("/venv/bin/uwsgi --wsgi-file app.py --master --workers 4", "uwsgi-master", "uwsgi-worker"),
        ("/usr/bin/uwsgi-core site.ini", "uwsgi-master", "uwsgi-worker"),
        ("python /venv/bin/pyuwsgi --ini site.conf", "uwsgi-master", "uwsgi-worker"),
        ("uwsgi --module app --workers 4", "uwsgi-worker", "uwsgi-worker"),
    ],
)
def test_uwsgi(command, first, its_fork):
    assert role_of(RoleClues(command.split(), "uwsgi", False, {}), None) == first
    assert role_of(RoleClues(command.split(), "uwsgi", True, {}), first) == its_fork


def test_uwsgi_with_titles():
    assert role("uWSGI master") == "uwsgi-master"
    assert role("shop uWSGI worker 2", "uwsgi-master", fork=True) == "uwsgi-worker"
    assert role("uWSGI mule 1", "uwsgi-master", fork=True) == "uwsgi-helper"
    assert role("uWSGI worker 2", "uwsgi-worker", fork=True) == "multiprocessing-child"
