"""Windows, clusters and several threads, as far as one machine can stand in for them."""

import os
import socket
import subprocess
import sys
import zipfile
import zipimport
from concurrent.futures import ThreadPoolExecutor
from importlib.util import module_from_spec
from pathlib import Path
from threading import Event

import pytest
import torch
from lightning_fabric.strategies.launchers.subprocess_script import _basic_subprocess_cmd
from torch import nn
from transformers import AutoConfig

import sgg
from graphs.support import locks
from graphs.support.hub import pretrained
from sgg.devices import fp32_products, launch
from sgg.features.cache import FeatureCache
from sgg.runs import tensors
from sgg.runs.tensors import read_tensors, rebuilt, write_tensors

RESULT = {"map": torch.ones(250)}  # a kilobyte


def test_tensors_that_were_read_do_not_keep_their_file_mapped(tmp_path):
    path = tmp_path / "weights.safetensors"
    write_tensors(path, {"weight": torch.ones(4)})

    weight = read_tensors(path)[0]["weight"]
    with path.open("r+b") as file:  # a mapped tensor would change with it
        file.seek(-weight.nbytes, os.SEEK_END)
        file.write(bytes(weight.nbytes))

    assert weight.tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("refused", ["unlink", "replace"])
def test_the_cache_goes_on_when_windows_protects_an_entry_that_is_being_read(refused, tmp_path, monkeypatch):
    earlier = FeatureCache(tmp_path)
    earlier.put_all({"open": RESULT, "stale": RESULT, "also stale": RESULT})
    opened = earlier._path("open")
    opened.write_bytes(bytes(opened.stat().st_size))  # damaged, so that it is written again
    for age, key in enumerate(["also stale", "stale", "open"]):
        os.utime(earlier._path(key), (100 - age, 100 - age))
    plain = getattr(Path, refused)

    def as_on_windows(*paths, **options):
        if opened in paths:
            raise PermissionError("the file is being used by another process")
        return plain(*paths, **options)

    monkeypatch.setattr(Path, refused, as_on_windows)
    cache = FeatureCache(tmp_path, gigabytes=3.5e-6)
    cache.put("open" if refused == "replace" else "first", RESULT)
    cache.put("second", RESULT)

    assert cache.holds("second")


def test_threads_fill_one_cache_within_its_limit(tmp_path):
    cache = FeatureCache(tmp_path, gigabytes=11e-6)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: cache.put(str(number), {"map": RESULT["map"] * number}), range(16)))

    stored = {number: cache.get(str(number)) for number in range(16) if cache.holds(str(number))}
    assert [result["map"][0] for result in stored.values()] == list(stored)
    assert len(stored) == 10


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)


@pytest.mark.usefixtures("short_leases")
def test_a_lock_that_a_killed_process_left_on_another_machine_runs_out(tmp_path):
    cache = FeatureCache(tmp_path)
    cache.folder.mkdir()
    path = cache.folder / "lease"
    with locks.lock(path):
        marker = path.read_bytes()
    path.write_bytes(marker.replace(socket.gethostname().encode(), b"another-node"))

    cache.put("key", RESULT)

    assert (cache.holds("key"), path.exists()) == (True, False)


def test_a_lock_that_a_killed_download_left_is_removed(hub, tiny_backbone):
    hub.publish("some/model", tiny_backbone)
    stale = hub.cache / ".locks" / "models--some--model" / "etag.lock.soft"
    stale.parent.mkdir(parents=True)
    stale.touch()

    pretrained(AutoConfig, "some/model")

    assert not stale.exists()


@pytest.mark.usefixtures("short_leases")
def test_a_living_holder_keeps_its_lock_for_longer_than_a_lease(tmp_path):
    with locks.lock(tmp_path / "lease"), pytest.raises(TimeoutError):
        locks.lock(tmp_path / "lease").acquire(timeout=0.5)


def test_the_size_limit_of_a_run_that_is_loading_spares_other_threads(monkeypatch):
    monkeypatch.setattr(tensors, "_SPARE_VALUES", 0)
    weights = nn.Linear(2, 2).state_dict()

    def build():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(nn.Linear, 100, 100).result()
        return nn.Linear(2, 2)

    assert torch.equal(rebuilt(build, weights, Path("weights")).weight, weights["weight"])


def test_one_thread_s_tf32_does_not_round_another_s_products():
    cuda = torch.device("cuda")
    switch = torch.backends.cuda.matmul
    before = switch.fp32_precision
    entered, may_leave = Event(), Event()

    def rounded():
        with fp32_products(cuda, tf32=True):
            entered.set()
            may_leave.wait()

    with ThreadPoolExecutor(1) as pool:
        with fp32_products(cuda, tf32=False):
            pool.submit(rounded)
            entered.wait()
            together = switch.fp32_precision
        alone = switch.fp32_precision
        may_leave.set()

    assert (together, alone, switch.fp32_precision) == ("ieee", "tf32", before)


@pytest.fixture
def sgg_exe(tmp_path):
    """As pip writes it on Windows: a launcher, and then a zip archive with the script."""
    path = tmp_path / "sgg.exe"
    path.write_bytes(b"MZ launcher")
    with zipfile.ZipFile(path, "a") as archive:
        script = "import sys, run\nsys.argv[0] = sys.argv[0].removesuffix('.exe')\nrun.main()"
        archive.writestr("__main__.py", script)
    return path


def test_the_other_processes_of_sgg_exe_start_from_that_file(sgg_exe, monkeypatch):
    spec = zipimport.zipimporter(str(sgg_exe)).find_spec("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module_from_spec(spec))
    monkeypatch.setattr(sys, "argv", ["sgg", "train"])
    commands = []
    monkeypatch.setattr("lightning_fabric.Fabric.launch", lambda _: commands.append(_basic_subprocess_cmd()))

    launch(device="cpu", devices=2)

    assert commands == [[sys.executable, str(sgg_exe), "train"]]
    assert (sys.argv[0], sys.modules["__main__"].__spec__) == ("sgg", spec)


@pytest.mark.slow
def test_sgg_exe_evaluates_in_two_processes(sgg_exe, open_run, toy_folder, cli):
    arguments = ["evaluate", open_run, toy_folder, "--json", "--device", "cpu"]
    environment = os.environ | {"PYTHONPATH": str(Path(sgg.__file__).parents[1])}

    command = [sys.executable, sgg_exe, *arguments, "--devices", "2"]
    output = subprocess.check_output(command, env=environment, text=True, timeout=600)

    assert output == cli(*arguments).out
