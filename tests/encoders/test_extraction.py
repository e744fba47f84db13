"""Extraction: the features' values, the store that lets it resume, and weights that cannot be used."""

import gc
import os
import re
import shutil
import sqlite3
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn.functional import avg_pool2d, interpolate
from torchvision import transforms
from toys import PATTERNS, czsl, error_of, make_photos, picture, set_params

from pipeline.core.parallel import batched
from pipeline.core.storage.digests import value_digest
from pipeline.data.manifest import Manifest, Row, read_manifest, streamed_manifest, write_manifest
from pipeline.encoders.base import IMAGENET_MEAN, IMAGENET_STD, focus_pool
from pipeline.encoders.features import extraction, networks
from pipeline.encoders.features.cache import open_cache
from pipeline.encoders.features.store import FeatureStore
from pipeline.encoders.loading import build_encoder
from pipeline.runtime import extractor
from pipeline.runtime.spec import FLOAT32, STAGES, FeatureSpec

RESNET18 = {"backbone": "timm/resnet18.a1_in1k"}
RESNET18_SPEC = FeatureSpec("resnet18", "", "", 32, 32)


@pytest.fixture
def table(workspace, tmp_path):
    table = make_photos(tmp_path / "photos", 3, ("red", "green"), PATTERNS[:2])
    czsl("add", "toy", table)
    return table


def extract():
    """Return how many pictures were encoded, and the features."""
    message = czsl("extract", "--dataset", "toy").stderr
    with h5py.File("data/features/toy.h5") as file:
        return int(re.search(r"(\d+) of \d+ images to extract", message)[1]), file["features"][:]


@pytest.mark.slow
def test_the_cache_holds_what_timms_resnet18_computes_at_each_stage(workspace, table, weights):
    """Ours is torchvision's, and timm's shares no code with that."""
    set_params(workspace, extract=RESNET18 | {"weights": str(weights), "resize": 64, "crop": 64})
    extract()
    network, expected = timm.create_model("resnet18").eval(), []
    network.load_state_dict(load_file(weights))
    for layer in (network.maxpool, network.layer1, network.layer2, network.layer3, network.layer4):
        layer.register_forward_hook(lambda _, __, maps: expected.append(maps.detach()))
    steps = [transforms.Resize(64), transforms.CenterCrop(64), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
    images = [row.image for row in read_manifest(workspace / "data/raw/toy/manifest.csv").rows]
    network(torch.stack([transform(Image.open(image)) for image in images]))
    with h5py.File("data/features/toy.h5") as file:
        assert list(file["images"].asstr()) == images
        assert {"backbone", "weights_sha256", "transform", "precision", "format_version"} <= set(file.attrs)
        for stage, maps in zip(STAGES, expected, strict=True):
            np.testing.assert_allclose(file[stage][:], maps.mean((2, 3)), atol=1e-4)
            np.testing.assert_allclose(file[f"spread/{stage}"][:], maps.std((2, 3), correction=0), atol=2e-3)
            agreement = torch.einsum("ncyx,nc->nyx", expected[-1], expected[-1].mean((2, 3))) ** 2
            places = torch.kron(agreement, torch.ones(1, *[maps.shape[2] // 2] * 2))
            focused = torch.einsum("ncyx,nyx->nc", maps, places / places.sum((1, 2), keepdim=True))
            np.testing.assert_allclose(file[f"focus/{stage}"][:], focused, atol=1e-4)


@pytest.mark.parametrize(("side", "grid"), [(56, 7), (28, 4), (7, 4), (25, 4), (13, 3), (9, 9), (2, 1), (11, 5)])
def test_focus_weighs_the_means_of_cells_even_where_they_do_not_fit_evenly(side, grid):
    maps, weights = torch.randn(2, 3, side, side), torch.rand(2, grid**2, 1)
    cells = interpolate(avg_pool2d(maps, 2 ** round(np.log2(side / grid)), ceil_mode=True), grid)
    torch.testing.assert_close(focus_pool(maps, weights, [grid, grid]), (cells.flatten(2) @ weights)[..., 0])


@pytest.mark.slow
def test_only_new_pictures_are_extracted(table):
    count, before = extract()
    assert (count, extract()[0]) == (12, 0)
    replaced = table.parent / "images/003.png"
    status = replaced.stat()
    picture("teal", "box", 0).save(replaced)
    os.utime(replaced, ns=(status.st_atime_ns, status.st_mtime_ns))
    table.write_text(table.read_text().replace("000.png,red", "000.png,green") + "images/new.png,red,left\n")
    picture("pink", "top", 0).save(table.parent / "images/new.png")
    count, after = extract()
    assert count == 2
    assert np.flatnonzero((after[:12] != before).any(axis=1)).tolist() == [3]


@pytest.mark.slow
def test_other_weights_or_another_transform_make_the_cache_invalid(workspace, table, backbone):
    weights = backbone / "model.safetensors"
    first = extract()[1]
    set_params(workspace, extract={"weights": str(shutil.copy(weights, workspace / "own.safetensors"))})
    assert extract()[0] == 0
    save_file({name: x * 1.01 if x.ndim == 4 else x for name, x in load_file(weights).items()}, "own.safetensors")
    count, second = extract()
    set_params(workspace, extract={"resize": 40})
    assert (count, extract()[0]) == (12, 12)
    assert not np.allclose(first, second)


@pytest.mark.slow
def test_a_broken_off_run_leaves_no_cache_and_resumes(workspace, table, monkeypatch):
    encode = extractor.FeatureExtractor.encode

    def break_off(self, paths):
        yield from list(encode(self, paths))[:2]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(extractor, "CPU_BATCH_PIXELS", 4 * 32 * 32)
        patch.setattr(extraction, "SHARD_ROWS", 4)
        patch.setattr(extractor.FeatureExtractor, "encode", break_off)
        czsl("extract", "--dataset", "toy", fails=True)
    assert not (workspace / "data/features/toy.h5").exists()
    shard = next(Path(os.environ["CZSL_CACHE"]).rglob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:2000] + b"?" * 50 + shard.read_bytes()[2050:])
    count, resumed = extract()
    assert count == 8  # four were never done, and four were in the damaged shard
    shutil.rmtree(os.environ["CZSL_CACHE"])
    count, at_one_go = extract()
    assert count == 12
    np.testing.assert_allclose(resumed, at_one_go, atol=1e-5)


def test_a_shard_is_checked_only_when_it_is_needed_and_a_damaged_one_counts_as_absent(tmp_path, caplog):
    first, second, third = map(value_digest, range(3))
    ones = dict.fromkeys([first, second], np.ones(4, np.float32))
    FeatureStore(tmp_path).add(ones)
    (shard,) = tmp_path.iterdir()
    FeatureStore(tmp_path).add({third: np.full(4, 3, np.float32)})
    shard.write_bytes(shard.read_bytes()[:-4] + bytes(4))
    store = FeatureStore(tmp_path)
    assert (third in store, "checksum" in caplog.text) == (True, False)
    assert (first in store, second in store, "checksum" in caplog.text) == (False, False, True)
    store.add(ones)
    assert store.get([third, second])[:, 3].tolist() == [3, 1]


@pytest.mark.slow
def test_an_image_that_changes_after_the_manifest_is_not_stored_under_its_old_hash(table, monkeypatch):
    picture("teal", "box", 0).save(table.parent / "images/003.png")
    monkeypatch.setenv("DVC_STAGE", "extract")
    assert "003.png" in error_of("extract", "--dataset", "toy")


def numbered_manifest(path, count, distinct):
    rows = [
        Row(f'{at % distinct}/é, "{at}"\n.jpg', "red", "box", sha256=value_digest(at % distinct)) for at in range(count)
    ]
    write_manifest(Manifest(rows, path.parent), path)
    return rows


@pytest.mark.slow
def test_extraction_holds_no_object_for_each_picture_and_encodes_a_repeated_one_once(tmp_path, monkeypatch):
    monkeypatch.setattr(extraction, "SHARD_ROWS", 256)
    monkeypatch.setattr(extraction, "BLOCK_ROWS", 256)
    spec, held = FeatureSpec("own", "", "", 8, 8, widths=(1,) * 5), []

    def encode(paths):
        nonlocal encoded
        for batch in batched(paths, 64):
            numbers = [int(path.parent.name) for path in batch]
            encoded += len(batch)
            yield extractor.Encoded(batch, list(map(value_digest, numbers)), np.outer(numbers, np.ones(15)), [])
        gc.collect()
        held.append(sys.getallocatedblocks() - before)

    monkeypatch.setattr(extraction, "spec_extractor", lambda *_: SimpleNamespace(encode=encode))
    for count in (562, 562, 3634):  # the first run imports and warms
        folder, encoded = tmp_path / str(len(held)), 0
        numbered_manifest(folder / "manifest.csv", count, count - 50)
        gc.collect()
        before = sys.getallocatedblocks()
        with streamed_manifest(folder / "manifest.csv") as rows:
            extraction.extract_features(rows, spec, FeatureStore(folder), folder / "x.h5", folder, "cpu")
        assert encoded == count - 50
        found = open_cache(folder / "x.h5", read_manifest(folder / "manifest.csv")).read()
        assert found[:, 0].tolist() == [at % (count - 50) for at in range(count)]
    assert held[2] - held[1] < (3634 - 562) / 2


def test_a_streamed_manifest_keeps_its_rows_and_its_stored_digest_while_the_file_is_replaced(tmp_path):
    rows = numbered_manifest(tmp_path / "manifest.csv", 2000, 2000)
    with streamed_manifest(tmp_path / "manifest.csv") as pictures:
        numbered_manifest(tmp_path / "manifest.csv", 3, 1)
        assert list(zip(pictures.rows, pictures.rows, strict=True)) == list(zip(rows, rows, strict=True))
        assert pictures.images_digest == value_digest([row.sha256 for row in rows])


@pytest.mark.slow
def test_a_full_temporary_folder_gets_one_message(table, monkeypatch):
    def full(*_, connect=sqlite3.connect, **options):
        (database := connect("", **options)).execute("PRAGMA max_page_count = 1")
        return database

    monkeypatch.setattr(sqlite3, "connect", full)
    assert "disk is full. Free some space there" in error_of("extract", "--dataset", "toy")


@pytest.mark.slow
def test_pytorch_stands_in_for_onnx_runtime_with_the_same_features(weights, monkeypatch, caplog):
    backbone = build_encoder(RESNET18_SPEC, weights)
    pixels = np.stack([picture("red", pattern, 0) for pattern in PATTERNS])
    fast = extractor.graph_network(networks.backbone_graph(backbone, 32))(pixels)
    monkeypatch.setattr(torch.onnx, "export", None)
    np.testing.assert_allclose(networks.cpu_network(backbone, 32, FLOAT32)(pixels), fast, atol=1e-4)
    assert "Using PyTorch" in caplog.text


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_features(weights):
    backbone = build_encoder(RESNET18_SPEC, weights)
    pixels = np.stack([picture("red", pattern, 0) for pattern in PATTERNS])
    on_gpu = networks.torch_network(backbone, torch.device("cuda"))(pixels)
    np.testing.assert_allclose(on_gpu, networks.cpu_network(backbone, 32, FLOAT32)(pixels), atol=1e-3)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("nobody/nothing", None, "the path of that copy in place of this name"),
        ("missing.pth", None, "does not exist"),
        ("cut.safetensors", lambda path, good: path.write_bytes(good.read_bytes()[:9999]), "is cut"),
        ("trap.pth", lambda path, _: torch.save({"x": Trap()}, path), "more than plain tensors"),
        ("other.pth", lambda path, _: torch.save({"x": torch.ones(1)}, path), "not a ResNet18"),
    ],
)
def test_weights_that_cannot_be_had_are_never_replaced(workspace, table, weights, name, make, cause):
    if make:
        make(workspace / name, weights)
    set_params(workspace, extract=RESNET18 | {"weights": name})
    message = error_of("extract", "--dataset", "toy")
    assert name in message
    assert cause in message
    assert not (workspace / "data/features/toy.h5").exists()
    assert not (workspace / "sprung").exists()


@pytest.mark.slow
@pytest.mark.parametrize("zipped", [True, False])
def test_torchvisions_own_files_load_in_both_formats(tmp_path, weights, zipped):
    tensors = {name: x for name, x in load_file(weights).items() if "num_batches" not in name}
    torch.save(tensors, tmp_path / "x.pth", _use_new_zipfile_serialization=zipped)
    assert torch.equal(build_encoder(RESNET18_SPEC, tmp_path / "x.pth").conv1.weight, tensors["conv1.weight"])
