import os
import sys

# Before torch is imported. The test files run side by side, and their tensors are tiny.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
os.environ["DVC_NO_ANALYTICS"] = "1"

import logging
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
import toys
from hypothesis import settings
from mirror import Mirror, benchmark_files
from safetensors.torch import save_file
from torchvision.models import resnet18

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _fresh_process():
    """A command run in this process leaves handlers on a closed stream, and subnormal numbers flushed to zero."""
    torch.set_flush_denormal(False)
    for package in ("pipeline", "stages"):
        logging.getLogger(package).handlers.clear()


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A random ResNet18: enough to tell plain colours and stripes apart, with no network."""
    torch.manual_seed(0)
    network = resnet18()
    with torch.no_grad():
        for _ in range(20):  # BatchNorm statistics that keep the features near one
            network(torch.randn(8, 3, 32, 32) * 0.5 + torch.randn(8, 3, 1, 1))
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    save_file(network.state_dict(), path)
    return path


@pytest.fixture
def workspace(tmp_path, monkeypatch, weights):
    """A workspace with tiny schedules, as the current folder."""
    root = toys.make_workspace(tmp_path / "my work", weights)
    monkeypatch.chdir(root)
    return root


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return toys.make_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def _finished(tmp_path_factory, weights, photos):
    root = toys.make_workspace(tmp_path_factory.mktemp("finished") / "work", weights, seeds=[0, 1])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        toys.czsl("add", "toy", photos)
        toys.run_stages("toy")
    return root


@pytest.fixture
def finished(_finished, tmp_path, monkeypatch):
    """A copy of a workspace in which every stage has run on the toy photos, as the current folder."""
    root = shutil.copytree(_finished, tmp_path / "work", symlinks=True)
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A workspace as the last release left it, linked to this installation, as the current folder."""
    with tarfile.open(toys.RELEASED / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    root = tmp_path / "workspace"
    for name in ("pipeline", "stages"):
        (root / name).symlink_to(toys.ROOT / name)
    (root / "bin/czsl-stage").symlink_to(Path(sys.executable).with_name("czsl-stage"))
    monkeypatch.chdir(root)
    return root


@pytest.fixture(scope="session")
def _benchmark_files():
    return benchmark_files()


@pytest.fixture
def mirror(_benchmark_files, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Mirror(_benchmark_files) as server:
        yield server
        server.shutdown()
