"""`--dry-run` and `plan(download=False)` list downloads and make none."""

import pickle
import socket

import pytest
from click.testing import CliRunner

import arena
from arena.cli.main import main
from arena_plugins.backbones.torchvision_nets import Resnet18

SPEC = {
    "tasks": ["digits"],
    "defenses": ["none"],
    "attacks": ["knockoff"],
    "verifiers": [],
    "monitors": [],
    "seeds": [0],
}


@pytest.fixture(autouse=True)
def _offline_directories(tmp_path, monkeypatch):
    """Use empty data and weights directories, and fail on any name resolution."""
    monkeypatch.setenv("ARENA_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **_: pytest.fail(f"resolved {args}"))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"tasks": ["digits", "enzymes", "tu[name=ENZYMES]"]}, ["ENZYMES.zip"]),
        ({"attacks": ["knockoff[pool=cifar100]"]}, ["cifar-100"]),
        ({"defenses": ["ewe[source=fashion-mnist]"]}, ["fashion-mnist"]),
        ({"thieves": ["resnet18[pretrained=true]"]}, ["resnet18"]),
        (
            {
                "tasks": ["cifar10"],
                "victims": ["vgg16[pretrained=true]"],
                "attacks": ["knockoff[pool=cifar100]"],
            },
            ["vgg16_bn", "cifar-10-", "cifar-100"],
        ),
    ],
)
def test_plan_lists_downloads_and_makes_none(tmp_path, keys, expected):
    with pytest.raises(arena.DownloadRequiredError) as error:
        arena.plan(SPEC | keys, download=False)
    downloads = sorted(pickle.loads(pickle.dumps(error.value)).downloads, key=str)
    for download, name in zip(downloads, expected, strict=True):
        assert name in download.source and download.byte_count > 0
        assert download.destination.is_relative_to(tmp_path)
    assert not any(tmp_path.iterdir())


def test_plan_ignores_downloads_of_skipped_backbone():
    keys = {"tasks": ["sample-table"], "thieves": ["mlp", "resnet18[pretrained=true]"]}
    assert len(arena.plan(SPEC | keys, download=False).pairings) == 1


def test_backbone_lists_no_download_for_cached_weights():
    (download,) = Resnet18(pretrained=True).list_downloads()
    download.destination.parent.mkdir(parents=True)
    download.destination.touch()
    assert not Resnet18(pretrained=True).list_downloads()


def test_dry_run_validates_names_then_prints_downloads(tmp_path):
    result = CliRunner().invoke(main, ["run", "cifar10", "--dry-run"])
    assert result.exit_code == 0
    assert f"cifar-10-python.tar.gz (about 170 MB) to {tmp_path / 'data'}" in result.output
    result = CliRunner().invoke(main, ["run", "cifar10", "--attack", "knockof", "--dry-run"])
    assert result.exit_code == 2 and "Did you mean 'knockoff'" in result.output
    assert not any(tmp_path.iterdir())
