import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pynvml
import pytest
import torch
from helpers import Batches, csv_scalars, event_scalars, python, script, wait_until
from wandb_files import WandbFiles, no_client_left_behind  # noqa: F401

import rllog
from rllog._records.tally import is_sample
from rllog._run.capture import system
from rllog._run.capture.system import GIB, Gpus, Host

pytestmark = pytest.mark.extra

MEMORY = "system/memory_gib"


@pytest.fixture(autouse=True)
def quick_samples(monkeypatch):
    for name in ("FIRST_PAUSE", "PAUSE", "LONGEST_PAUSE"):
        monkeypatch.setattr(system, name, 0.03)


def opened(*others, **options):
    return rllog.set_adapter(["tensorboard", *others], "run", capture="system", **options)


def steps(name=MEMORY):
    return [step for step, _ in csv_scalars("logs/run").get(name, ())]


def hang(run, samples=2):
    run.flush()
    wanted = len(steps()) + samples
    wait_until(lambda: run.flush() or len(steps()) >= wanted)


def train(run, *at):
    for step in at:
        run.log_scalar("loss", 1.0, step)
        hang(run, 1)


def assert_consistent(loss):
    assert steps("loss") == loss
    assert steps() == sorted(steps()) and set(loss) <= set(steps()) <= {0, *loss}
    assert [step for step, _ in event_scalars("logs/run")[MEMORY]] == steps()


def test_samples_reach_every_backend_at_trainings_step_also_while_it_hangs(warned):
    tracker = Batches("run")
    with opened(tracker) as run:
        hang(run)
        run.log_scalar("episode/return", 1.0, 3)
        train(run, 500)
        hang(run, 3)
    assert set(steps()) <= {0, 3, 500} and steps()[0] == 0 and steps().count(500) >= 4
    assert [step for step, _ in tracker.points[MEMORY]] == steps()
    assert [step for step, _ in event_scalars("logs/run")[MEMORY]] == steps()
    names = {name for name in tracker.points if name.startswith("system/")}
    assert len(names) >= 8 and all(is_sample(("scalar", name)) for name in names)
    assert not warned


def test_a_short_run_has_a_sample_and_a_disabled_one_none(monkeypatch):
    monkeypatch.setattr(system, "FIRST_PAUSE", 60)
    monkeypatch.setattr(system, "_LAST_SAMPLE_PATIENCE", 60)
    with opened() as run:
        run.log_scalar("loss", 1.0, 7)
    with opened(resume=True):
        rllog.disable()
    assert steps() == [7]


@pytest.mark.parametrize("how", ["load_model", "load_state_dict", "rewind"])
def test_resuming_from_a_checkpoint(how, warned):
    model = torch.nn.Linear(1, 1)
    with opened() as run:
        train(run, 10, 20)
        run.save_model(model, 20)
        state = run.state_dict()
        train(run, 30, 40)
    with opened(resume=True) as run:
        hang(run)
        getattr(run, how)({"load_model": model, "load_state_dict": state, "rewind": 20}[how])
        hang(run)
        train(run, 25, 35)
    assert_consistent([10, 20, 25, 35])
    assert ["goes on from its checkpoint" in text for text in warned] == [True] * (
        how == "load_model"
    )


def test_starting_over_takes_out_the_samples_from_before_load_model(warned):
    with opened() as run:
        train(run, 30, 40)
    with opened(resume=True) as run:
        hang(run)
        assert run.load_model(torch.nn.Linear(1, 1), rewind=True) is None
        train(run, 5)
    assert_consistent([5])
    assert not warned


@pytest.mark.parametrize("has_trained", [True, False])
def test_samples_alone_are_no_reason_to_rewind(has_trained, warned):
    model, tracker = torch.nn.Linear(1, 1), Batches("run")
    with opened(Batches("run")) as run:
        if has_trained:
            train(run, 10)
            run.save_model(model, 10)
        hang(run)
    before = steps()
    with opened(tracker, resume=True) as run:
        hang(run)
        run.load_model(model)
        train(run, 20)
    assert not Path("logs/run/abandoned").exists() and not warned
    assert [step for step, _ in tracker.points[MEMORY]] == steps()[len(before) :]


def test_a_tracker_that_cannot_rewind_gets_samples_again_once_training_has_passed_it():
    tracker = Batches("run")
    with opened(tracker) as run:
        train(run, 10)
        state = run.state_dict()
        train(run, 30)
        run.load_state_dict(state)
        train(run, 20, 40)
    sent = [step for step, _ in tracker.points[MEMORY]]
    assert sent == sorted(sent) and set(sent) - {0} == {10, 30, 40}
    assert_consistent([10, 20, 40])


def test_wandb_takes_all_samples_at_one_step_and_drops_no_lower_step_for_them(monkeypatch):
    monkeypatch.setattr(system, "LONGEST_PAUSE", 0.3)
    with opened("wandb") as run:
        train(run, 500)
        hang(run)
        run.log_scalar("episode/return", 2.0, 3)
    files = WandbFiles("logs/run")
    assert files.points(MEMORY) == csv_scalars("logs/run")[MEMORY]
    assert files.points("episode/return") == [(3, 2.0)]


def test_only_trainings_own_names_are_warned_of_when_steps_go_back(warned):
    with opened() as run:
        train(run, 30, 10)
    assert len(warned) == 1 and "'loss' went back" in warned[0]


def test_without_the_store(warned):
    for step in (10, 20):
        with opened(csv_copy=False, resume=True) as run:
            time.sleep(0.2)
            run.log_scalar("loss", 1.0, step)
            time.sleep(0.2)
    found = [step for step, _ in event_scalars("logs/run")[MEMORY]]
    assert found == sorted(found) and found[-1] == 20 and not warned


def test_workers_count_and_the_memory_that_they_share_counts_once():
    source = """
        import os, pathlib, time, psutil
        from rllog._run.capture.system import Host
        host = Host(psutil, pathlib.Path())
        alone = host.sample(False)
        buffer = b"x" * 2**28
        (busy, is_done), (hold, release) = os.pipe(), os.pipe()
        for _ in range(3):
            if os.fork() == 0:
                os.close(release)
                while time.process_time() < 0.3:
                    pass
                os.write(is_done, b".")
                os.read(hold, 1)
                os._exit(0)
        for _ in range(3):
            os.read(busy, 1)
        def cpu_seconds():
            then, sample, now = host._time, host.sample(True), host._time
            return sample, sample["cpu_percent"] / 100 * (now - then)
        sample, seconds = cpu_seconds()
        assert sample["processes"] == 4 and 0.85 < seconds < 2, (sample, seconds)
        assert 0.22 < sample["memory_gib"] - alone["memory_gib"] < 0.35, sample
        os.close(release)
        for _ in range(3):
            os.wait()
        sample, seconds = cpu_seconds()
        assert sample["processes"] == 1 and seconds < 0.5, (sample, seconds)
    """
    python(script(source))


def test_workers_of_workers_are_found_and_strangers_are_not():
    source = """
        import os, pathlib, subprocess, psutil
        from rllog._run.capture.system import Host
        host = Host(psutil, pathlib.Path())
        subprocess.run("sleep 5 >/dev/null 2>&1 &", shell=True)
        with subprocess.Popen("cat | cat", shell=True, stdin=-1, stdout=-1, bufsize=0) as shell:
            shell.stdin.write(b"\\n"), shell.stdout.readline()
            print(host.sample(False)["processes"], host.sample(False)["processes"])
        print(host.sample(False)["processes"])
    """
    assert python(script(source)).stdout.split() == ["4", "4", "1"]


def test_what_the_system_refuses_is_left_out(monkeypatch):
    def refuse(*arguments, **keywords):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "children", refuse)
    monkeypatch.setattr(psutil, "virtual_memory", refuse)
    sample = Host(psutil, Path("no/such/folder")).sample(False)
    assert sample.keys() == {"processes", "memory_gib"}


@pytest.mark.parametrize("fault", ["missing", "raising"])
def test_a_failure_costs_one_warning(fault, monkeypatch, warned):
    if fault == "missing":
        monkeypatch.setitem(sys.modules, "psutil", None)
    else:
        monkeypatch.setattr(Host, "sample", lambda *_, **__: 1 / 0)
    with opened() as run:
        wait_until(lambda: warned)
        run.log_scalar("loss", 1.0, 1)
    assert len(warned) == 1 and ("rllog[system]" in warned[0]) == (fault == "missing")
    assert steps("loss") == [1]


@pytest.fixture
def three_gpus(monkeypatch):
    """The real binding, over a stand-in for the driver's library. GPU n is at n0 percent."""
    uuids = [b"GPU-aa11", b"GPU-aa22", b"GPU-bb33"]

    def number(gpu):
        return pynvml.cast(gpu, pynvml.c_void_p).value - 1

    def put(target, **fields):
        for name, value in fields.items():
            setattr(target._obj, name, value)

    def handle(target, index):
        pynvml.cast(target, pynvml.POINTER(pynvml.c_void_p))[0] = index + 1

    calls = {
        "InitWithFlags": lambda flags: None,
        "Shutdown": lambda: None,
        "DeviceGetCount_v2": lambda count: put(count, value=3),
        "DeviceGetHandleByIndex_v2": lambda index, gpu: handle(gpu, index.value),
        "DeviceGetHandleByUUID": lambda uuid, gpu: handle(gpu, 2),
        "DeviceGetUUID": lambda gpu, text, size: setattr(text, "value", uuids[number(gpu)]),
        "DeviceGetUtilizationRates": lambda gpu, rates: put(rates, gpu=10 * number(gpu)),
        "DeviceGetMemoryInfo": lambda gpu, memory: put(memory, used=2 * GIB, total=8 * GIB),
        "DeviceGetTemperature": lambda gpu, sensor, degrees: put(degrees, value=60),
        "DeviceGetPowerUsage": lambda gpu, power: (
            pynvml.NVML_ERROR_NOT_SUPPORTED if number(gpu) else put(power, value=150_000)
        ),
    }
    functions = {f"nvml{name}": lambda *a, call=call: call(*a) or 0 for name, call in calls.items()}
    monkeypatch.setattr(pynvml, "nvmlLib", SimpleNamespace(**functions))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_gpu_metrics_reach_the_run(three_gpus):
    with opened() as run:
        hang(run)
    last = {name: points[-1][1] for name, points in csv_scalars("logs/run").items()}
    wanted = {"percent": 0, "memory_gib": 2, "memory_percent": 25, "watts": 150, "celsius": 60}
    assert {name: last[f"system/gpu0_{name}"] for name in wanted} == wanted
    assert last["system/gpu2_percent"] == 20 and "system/gpu2_watts" not in last
    assert all(is_sample(("scalar", name)) for name in last)


@pytest.mark.parametrize(
    "visible, percents",
    [
        ("2, 0", [20, 0]),
        ("", []),
        ("-1", []),
        ("1,7,0", [10]),
        ("GPU-bb,GPU-aa22", [20, 10]),
        ("GPU-aa", []),
        ("MIG-cc44", [20]),
    ],
)
def test_gpus_are_numbered_as_cuda_numbers_them(three_gpus, monkeypatch, visible, percents):
    gpus = Gpus()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = {name: value for name, value in gpus.sample().items() if name[4:] == "_percent"}
    assert found == {f"gpu{number}_percent": value for number, value in enumerate(percents)}


@pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="needs a GPU")
def test_a_real_gpu():
    with opened() as run:
        torch.ones(1, device="cuda")
        hang(run)
        before = csv_scalars("logs/run")["system/gpu0_memory_gib"][-1][1]
        block = torch.ones(GIB, dtype=torch.uint8, device="cuda")
        hang(run)
    del block
    points = csv_scalars("logs/run")
    assert points["system/gpu0_memory_gib"][-1][1] - before > 0.9
    assert 0 < points["system/gpu0_memory_percent"][-1][1] <= 100
