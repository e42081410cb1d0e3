"""A real Dask scheduler and workers, all on 127.0.0.1."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

import arena
from arena.execution import dask_executor
from arena.jobs.failure import FailureKind


@pytest.fixture(scope="module")
def address(tmp_path_factory, wait_until):
    directory = tmp_path_factory.mktemp("dask")
    file = directory / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", str(file)]

    def start_process(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *local]
        return psutil.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)

    processes = [start_process("scheduler", "--port", "0")]
    # One worker runs under Dask's nanny, as a daemon, and one without it.
    processes += [
        start_process("worker", "--nthreads", "1", mode) for mode in ("--nanny", "--no-nanny")
    ]
    try:
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        scheduler_address = json.loads(file.read_text())["address"]
        from distributed import Client

        with Client(scheduler_address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield scheduler_address
    finally:
        for process in processes:
            for member in [*(process.children(True) if process.poll() is None else []), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


def test_killed_dask_worker_changes_no_table(
    address, run_tournament, faulty_plugin_path, strip_timings, wait_until, tmp_path
):
    # The plugin and its helper are not importable by any worker.
    shutil.copy(faulty_plugin_path, tmp_path / "faulty_helper.py")
    (tmp_path / "mine.py").write_text("from faulty_helper import arena_attacks\n")
    marker = tmp_path / "marker"
    keys = {"attacks": ["knockoff", f"faulty[fault=hang-once,marker={marker}]"], "seeds": [0]}
    keys["plugins"] = [tmp_path / "mine.py"]

    def kill_worker():
        wait_until(marker.exists)
        psutil.Process(int(marker.read_text())).kill()

    killer = threading.Thread(target=kill_worker, daemon=True)
    killer.start()
    remote = run_tournament(**keys, scheduler=address, workers=None, store=tmp_path / "store")
    killer.join()
    assert not remote["failed"] and remote.jobs["cached"] == 0
    assert strip_timings(remote) == strip_timings(run_tournament(**keys))


def test_worker_event_loop_responds_during_validation(address, small_spec, tmp_path, monkeypatch):
    from distributed import Client

    def inspect_when_released(store, marker_key, device):
        (tmp_path / "started").touch()
        deadline = time.monotonic() + 20
        while not (tmp_path / "released").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        raise RuntimeError(f"is_released={(tmp_path / 'released').exists()}")

    def release_from_event_loop():
        while not (tmp_path / "started").exists():
            time.sleep(0.05)
        with Client(address, set_as_default=False) as client:
            client.run(os.getpid)
        (tmp_path / "released").touch()

    monkeypatch.setattr(dask_executor, "_inspect_environment", inspect_when_released)
    threading.Thread(target=release_from_event_loop, daemon=True).start()
    with pytest.raises(arena.InputError, match="is_released=True"):
        arena.plan(small_spec, scheduler=address)


def test_plan_reports_missing_gpu_resource(address, small_spec):
    with pytest.raises(arena.InputError, match="--resources GPU=N"):
        arena.plan(small_spec, scheduler=address, device="cuda")


def test_plan_reports_version_mismatch(address, small_spec, monkeypatch):
    versions = dask_executor._get_software_versions() | {"arena": "0.0.1"}
    monkeypatch.setattr(dask_executor, "_get_software_versions", lambda: versions)
    with pytest.raises(arena.InputError, match=r"has arena .*, expected 0\.0\.1"):
        arena.plan(small_spec, scheduler=address)


def test_worker_without_store_fails_fatally(tmp_path):
    failure = dask_executor._execute_on_worker({}, None, arena.Store(tmp_path / "elsewhere"), "cpu")
    assert failure.kind is FailureKind.FATAL and "shared disk" in failure.reason


def test_plan_reports_unreachable_scheduler(small_spec, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        with pytest.raises(arena.InputError, match="No Dask scheduler responds"):
            arena.plan(small_spec, scheduler=f"tcp://127.0.0.1:{closed_socket.getsockname()[1]}")
