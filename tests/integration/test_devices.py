"""Tournaments of each modality on CUDA, and on the CPU with `meta` as the default device."""

import pytest
import torch

import arena
from arena.execution import devices
from arena.workspace import load_registry
from arena_plugins.attacks.knockoff import Knockoff
from arena_plugins.tasks.vision import Cifar10

TASKS = [
    f"sample-{name}" for name in ("images", "table", "graphs", "text", "labelled-text", "bits")
]
NULL_POOLS = (
    "calibration",
    "held_out",
    "twins",
    "decoys",
    "calibration_clients",
    "held_out_clients",
)
SPEC = {"seeds": [0], "alpha": 0.5}
SPEC["null"] = dict.fromkeys(NULL_POOLS, 1) | {"reference": 2, "reference_twins": 2}


def list_component_names(kind):
    """Return the names of the components of `kind` that have no required parameter."""
    return [
        row["name"]
        for row in arena.components(kind)
        if not any(parameter["required"] for parameter in row["parameters"])
    ]


def make_covering_specs(task):
    """Return two specs that run every component, in a fraction of the jobs of every pairing."""
    attacks = [*list_component_names("attack"), "art-attack[method=CopycatCNN]"]
    attacks += [f"distill+{evasion}" for evasion in list_component_names("evasion")]
    classes = load_registry().classes["verifier"]
    keyless = [name for name in list_component_names("verifier") if not classes[name].needs_key]
    only = {name: ["none"] for name in keyless + list_component_names("monitor")}
    spec = SPEC | {"tasks": [task]}
    return [
        spec | {"attacks": ["distill", "passive"], "only": only},
        spec | {"attacks": attacks, "defenses": ["none"], "verifiers": [], "monitors": []},
    ]


@pytest.mark.parametrize("task", TASKS)
def test_run_creates_no_tensor_on_default_device(task, tmp_path):
    """A tensor created without `device=` is a `meta` tensor, and fails as a CPU one would on CUDA.

    `arena check` applies the same test to each built-in, so a few components suffice here.
    """
    components = {"defenses": ["none", "credit"], "verifiers": ["residual"]}
    components["attacks"] = ["distill+fine-tune[labels=20,epochs=1]", "distill+rotate"]
    components["attacks"] += ["goldreich-levin"]
    components["monitors"] = ["prada"]
    spec = SPEC | {"tasks": [task], "training": {"epochs": 0.1, "min_steps": 3}}
    with torch.device("meta"):
        results = arena.run(spec, **components, device="cpu", workers=0, store=tmp_path)
    assert results["thefts"] and results["scores"] and not results["failed"]


@pytest.mark.cuda
@pytest.mark.parametrize("task", TASKS)
def test_run_completes_every_component_on_cuda(task):
    for spec in make_covering_specs(task):
        results = arena.run(spec, device="cuda", workers=3)
        assert results["thefts"] and not results["failed"]
        assert "cuda" in results.environment["platform"]


@pytest.mark.cuda
@pytest.mark.parametrize("backbone", ["mlp", "small-cnn", "small-resnet", "airbench[channels=8]"])
def test_cuda_accuracy_matches_cpu(backbone):
    spec = {"tasks": ["digits"], "victims": [backbone], "defenses": ["none"], "seeds": [0]}
    spec |= {"attacks": ["distill"], "verifiers": [], "monitors": []}
    cpu_results, cuda_results = (
        arena.run(spec, device=device, workers=0) for device in ("cpu", "cuda")
    )
    for table in ("deployments", "thefts"):
        assert cuda_results[table][0]["accuracy"] == pytest.approx(
            cpu_results[table][0]["accuracy"], abs=0.03
        )


@pytest.mark.cuda
def test_run_retries_job_alone_after_cuda_out_of_memory(tmp_path):
    attempt_marker = tmp_path / "attempt_marker"

    class OutOfMemoryOnceAttack(Knockoff):
        name = "out-of-memory-once"

        def steal(self, oracle, thief):
            if not attempt_marker.exists():
                attempt_marker.touch()
                torch.empty(2**40, device=thief.rng.device)
            return super().steal(oracle, thief)

    spec = {"tasks": ["digits"], "defenses": ["none"], "verifiers": [], "monitors": []}
    results = arena.run(
        spec, attacks=[OutOfMemoryOnceAttack, "copycat"], seeds=[0], device="cuda", workers=2
    )
    assert attempt_marker.exists() and len(results["thefts"]) == 2 and not results["failed"]


@pytest.mark.cuda
def test_images_unpack_is_identical_on_cuda():
    modality, pixels = Cifar10.shape, torch.arange(256).byte()
    assert torch.equal(modality.unpack(pixels.cuda()).cpu(), modality.unpack(pixels))


def mock_gpus(monkeypatch, major_versions):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(major_versions))
    monkeypatch.setattr(
        torch.cuda, "get_device_capability", lambda device: (major_versions[device.index], 0)
    )


def test_describe_platform_reads_given_gpu(monkeypatch):
    mock_gpus(monkeypatch, [7, 8])
    assert devices.describe_platform("cuda:0").endswith("fp32")
    assert devices.describe_platform("cuda:1").endswith("bf16")


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_find_devices_rejects_gpus_of_different_precisions(monkeypatch, device):
    mock_gpus(monkeypatch, [7, 8])
    with pytest.raises(arena.InputError, match="only cuda:1 can use bfloat16"):
        devices.find_devices(device)
    assert devices.find_devices("cuda:0") == ["cuda:0"]


def test_assign_devices_round_robins_gpus(monkeypatch):
    mock_gpus(monkeypatch, [8, 9])
    assert devices.assign_devices(devices.find_devices("auto"), 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert devices.find_devices("cuda:1") == ["cuda:1"]
    assert devices.find_devices("cpu") == ["cpu"]
