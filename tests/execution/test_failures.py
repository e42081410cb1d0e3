"""Faults injected into real processes."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import Future
from unittest.mock import Mock

import psutil
import pytest
import tomli_w

import arena
from arena.cache.store import StoredRecord
from arena.execution.scheduler import Scheduler
from arena.execution.worker_process import WorkerProcess
from arena.jobs.extraction import run_attack
from arena.jobs.failure import Failure, FailureKind

MINIMAL_SPEC = {"defenses": ["none"], "verifiers": ["agreement"], "monitors": [], "seeds": [0]}


def test_failed_job_blocks_only_its_dependents(
    run_tournament, faulty_plugin_path, strip_timings, tmp_path
):
    clean = run_tournament(**MINIMAL_SPEC, attacks=["copycat"])
    faults = {"raise": "KeyError", "die": "died", "hang": "timeout of 4 s", "nan": "NaN"}
    attacks = ["copycat", *(f"faulty[fault={fault}]" for fault in faults)]
    results = run_tournament(
        **MINIMAL_SPEC,
        attacks=attacks,
        plugins=[faulty_plugin_path],
        workers=1,
        timeout=4,
        out=tmp_path,
    )
    causes = {row["attack"]: row["reason"] for row in results["failed"] if row["cause"]}
    assert all(text in causes[f"faulty[fault={fault}]"] for fault, text in faults.items())
    assert results.jobs["failed"] == 4 and len(results["failed"]) == 8
    assert strip_timings(results)["ownership"] == strip_timings(clean)["ownership"]
    assert {row["unranked"] for row in results["defenders"]} == {"incomplete"}
    assert 'raise KeyError("oops")' in (tmp_path / "failures.log").read_text()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA error: out of memory", FailureKind.MEMORY),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED", FailureKind.MEMORY),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", FailureKind.MEMORY),
        ("std::bad_alloc", FailureKind.MEMORY),
        ("DefaultCPUAllocator: not enough memory", FailureKind.MEMORY),
        ("CUDA error: an illegal memory access was encountered", FailureKind.ERROR),
    ],
)
def test_failure_classifies_allocation_errors(message, expected):
    assert Failure.from_exception(RuntimeError(message)).kind is expected


@pytest.mark.parametrize(
    ("message", "is_restarted"),
    [
        ("CUDA error: device-side assert triggered", True),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", True),
        ("cusolver error: CUSOLVER_STATUS_EXECUTION_FAILED", True),
        ("mat1 and mat2 shapes cannot be multiplied", False),
    ],
)
def test_worker_process_is_killed_after_gpu_library_error(message, is_restarted):
    failure, future = Failure.from_exception(RuntimeError(message)), Future()
    future.set_result(failure)
    worker = WorkerProcess("cuda:0")
    worker._pool = pool = Mock(submit=Mock(return_value=future))
    assert worker.call_function(b"", None) == failure
    assert pool.shutdown.called == is_restarted


def test_out_of_memory_job_is_retried(run_tournament, faulty_plugin_path, tmp_path):
    attack = f"faulty[fault=memory-once,marker={tmp_path / 'marker'}]"
    results = run_tournament(**MINIMAL_SPEC, attacks=[attack], plugins=[faulty_plugin_path])
    assert (tmp_path / "marker").exists() and not results["failed"]


def test_out_of_memory_retry_runs_exclusively(small_spec, tmp_path):
    class MemoryLimitedExecutor:
        """The first theft fails unless it is the only job submitted since a reset."""

        concurrency, submitted_count, theft_key, failed_attempts = 4, 0, None, []
        accepts_groups = False

        def reset_workers(self):
            self.submitted_count = 0

        def submit_jobs(self, jobs):
            (job,) = jobs
            self.submitted_count += 1
            if self.theft_key is None and job.function is run_attack:
                self.theft_key = job.key
            outcome = StoredRecord(None, "", dict.fromkeys(job.dependencies, ""), 0, {})
            if job.key == self.theft_key:
                self.failed_attempts.append(self.submitted_count > 1)
                if self.submitted_count > 1:
                    outcome = Failure("out of memory", FailureKind.MEMORY)
            future = Future()
            future.set_result([outcome])
            return future

    executor = MemoryLimitedExecutor()
    result = Scheduler(arena.plan(small_spec, store=tmp_path)._plan, executor).run_jobs()
    assert executor.failed_attempts == [True, False] and not result.failures


def test_crash_inside_a_group_fails_only_its_own_job(small_spec, tmp_path):
    plan = arena.plan(small_spec, store=tmp_path)._plan
    crashing_key, groups = plan.verifier_scores[-1].ref.key, []

    class CrashingExecutor:
        concurrency, accepts_groups = 2, True

        def reset_workers(self):
            pass

        def submit_jobs(self, jobs):
            groups.append([job.key for job in jobs])
            # The last job of a long group is left unfinished, as after `MAX_GROUP_SECONDS`.
            records = [
                StoredRecord(None, "", dict.fromkeys(job.dependencies, ""), 0.001, {})
                for job in jobs[:3]
            ]
            future = Future()
            crash = Failure("died", FailureKind.MEMORY)
            future.set_result(crash if crashing_key in groups[-1] else records)
            return future

    result = Scheduler(plan, CrashingExecutor()).run_jobs()
    assert any(crashing_key in group and len(group) > 1 for group in groups)
    assert set(result.failures) == {crashing_key}
    assert set(result.records) == set(plan.graph.jobs) - {crashing_key}


@pytest.fixture
def start_run(small_spec, faulty_plugin_path, tmp_path):
    """Starts `arena run` on a spec whose last attack hangs the first time."""
    attacks = ["copycat", f"faulty[fault=hang-once,marker={tmp_path / 'marker'}]"]
    spec = small_spec | MINIMAL_SPEC | {"tasks": ["sample-images"], "attacks": attacks}
    (tmp_path / "spec.toml").write_text(tomli_w.dumps(spec))
    started = []

    def start_run(out="out", workers=1):
        options = f"--store store --out {out} --workers {workers} --device cpu".split()
        command = [sys.executable, "-m", "arena", "run", "spec.toml", *options]
        command += ["--plugin", faulty_plugin_path]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # A shell's background job ignores Ctrl-C, and would pass that on.
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        started.append(psutil.Popen(command, cwd=tmp_path, start_new_session=True, **pipes))
        return started[-1]

    start_run.spec = spec
    yield start_run
    for process in started:
        if process.poll() is None:
            process.kill()


def have_exited(processes):
    return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)


def test_sigint_writes_partial_results_and_leaves_no_process(
    start_run, run_tournament, wait_until, tmp_path
):
    run_tournament(**MINIMAL_SPEC, out=tmp_path / "out")
    complete = (tmp_path / "out" / "results.json").read_bytes()
    run = start_run()
    wait_until((tmp_path / "marker").exists)
    children = run.children(recursive=True)
    os.killpg(run.pid, signal.SIGINT)
    output, _ = run.communicate(timeout=60)
    assert run.returncode == 1 and "PARTIAL" in output and "Traceback" not in output
    assert children and wait_until(lambda: have_exited(children))
    assert (tmp_path / "out" / "results.json").read_bytes() == complete
    partial = json.loads((tmp_path / "out" / "partial" / "results.json").read_text())
    assert partial["partial"] and [row["attack"] for row in partial["thefts"]] == ["copycat"]


def test_concurrent_runs_resume_after_sigkill_with_identical_results(
    start_run, faulty_plugin_path, strip_timings, wait_until, tmp_path
):
    run = start_run()
    wait_until((tmp_path / "marker").exists)
    children = run.children(recursive=True)
    run.kill()
    assert wait_until(lambda: have_exited(children))
    for process in [start_run(out, workers=0) for out in ("out", "other")]:
        output, _ = process.communicate(timeout=120)
        assert process.returncode == 0, output
    uninterrupted = strip_timings(
        arena.run(start_run.spec, plugins=[faulty_plugin_path], workers=0, device="cpu")
    )
    for out in ("out", "other"):
        resumed = arena.Results.load(tmp_path / out)
        assert resumed.jobs["cached"] >= 3 and strip_timings(resumed) == uninterrupted
