"""Tensors, checkpoints, graphs, and torch's ways of starting processes."""

import json
import shutil
import warnings
from collections import defaultdict

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    both_scalars,
    contents,
    csv_rows,
    csv_scalars,
    event_values,
    events,
    gif_frames,
    python,
    script,
)
from servers import free_port

import rllog
from rllog.training import training_done

pytestmark = pytest.mark.extra


@pytest.mark.parametrize("direct", [False, True])
def test_tensors_of_every_dtype(direct):
    values = [0.5, 1, 2, 2, 4]
    tensors = [
        torch.tensor(values, dtype=dtype) for dtype in (torch.float32, torch.bfloat16, torch.half)
    ]
    forms = [values, np.array(values), *tensors, torch.tensor(values, requires_grad=True) * 1]
    with rllog.CSVLogger("run") if direct else rllog.set_adapter("csv", "run") as logger:
        for form in forms:
            logger.log_histogram("h", form)
            logger.log_scalar("a", form[0], torch.tensor(3))
            logger.log_metrics({"b": form[:1]}, 3)
    rows = [
        {**row, "step": 0, "wall_time": 0} for row in csv_rows(logger.log_dir, "histograms.csv")
    ]
    assert rows == [rows[0]] * len(forms)
    assert sum(json.loads(rows[0]["counts"])) == 5
    assert csv_scalars(logger.log_dir) == {name: [(3, 0.5)] * len(forms) for name in "ab"}


def test_a_video_tensor():
    video = torch.rand(1, 3, 3, 8, 8, requires_grad=True)
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_video("v", video)
    stored = gif_frames(event_values(run.log_dir, "image")["v"][0][1].encoded_image_string)
    assert np.abs(stored - 255 * video[0].permute(0, 2, 3, 1).detach().numpy()).max() <= 0.501


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_log_metrics_syncs_once():
    metrics = {f"m{index}": torch.tensor(float(index), device="cuda") for index in range(20)}
    with rllog.set_adapter("csv", "run") as run, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run.log_metrics(metrics)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 1
    assert csv_scalars(run.log_dir)["m19"] == [(0, 19)]


def test_a_graph_survives_a_rewind():
    with rllog.set_adapter("tensorboard", "run") as run:
        rllog.set_model_graph(torch.nn.Linear(2, 2), torch.ones(2))
        with pytest.raises(ValueError, match="could not trace"):
            run.log_graph(torch.nn.Linear(2, 2), torch.ones(3))
        run.rewind(-1)
    assert [b"Linear" in event.graph_def for event in events(run.log_dir) if event.graph_def] == [
        True
    ]


def agent():
    policy = torch.nn.Linear(1, 1)
    return {"policy": policy, "optimizer": torch.optim.Adam(policy.parameters()), "episodes": 0}


def test_checkpoints_restore_the_model_and_the_log():
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        saved = agent()
        assert run.load_model(saved) is None
        for step in (10, 20, 30):
            saved["policy"].weight.data.fill_(step)
            saved["episodes"] += 1
            run.log_scalar("by episode", step)
            rllog.save_model(saved, step, keep=2)
        run.log_scalar("by episode", 99)
    assert [training_done(run.log_dir, goal) for goal in (30, 31)] == [True, False]
    assert not training_done("logs/none", 1)
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        loaded = agent()
        assert run.load_model(loaded, 20, rewind=False) == 20
        assert (loaded["policy"].weight.item(), loaded["episodes"]) == (20, 2)
        assert len(both_scalars(run.log_dir)["by episode"]) == 4
        with pytest.raises(FileNotFoundError, match=r"only at \[20, 30\]"):
            run.load_model(loaded, 10)
        assert run.load_model(loaded, rewind=True) == 30
        assert both_scalars(run.log_dir) == {"by episode": [(0, 10), (1, 20), (2, 30)]}
        assert [run.load_model(loaded, 20, rewind=True), run.load_model(loaded)] == [20, 20]


def test_a_checkpoint_that_could_not_be_loaded_is_not_saved():
    with rllog.set_adapter("csv", "run") as run, pytest.raises(TypeError, match="weights_only"):
        run.save_model({"folder": ROOT}, 1)
    assert list((run.log_dir / "checkpoints").iterdir()) == []


def test_a_checkpoint_of_format_1_loads():
    shutil.copytree(ROOT / "tests/format_1", "logs/run")
    layer = torch.nn.Linear(1, 1, bias=False)
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        assert (run.load_model(layer), layer.weight.item()) == (20, 0.5)
    assert len(csv_rows(run.log_dir)) == 6


def test_torch_multiprocessing():
    source = """
        import rllog, torch
        def work(rank, run):
            for _ in range(100):
                run.log_scalar(f"w{rank}", torch.ones(()))
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, (rllog.set_adapter("tensorboard", "run"),), nprocs=2)
    """
    python(script(source))
    assert both_scalars("logs/run") == {f"w{rank}": [(s, 1) for s in range(100)] for rank in (0, 1)}


def test_torchrun():
    source = """
        import os, rllog, torch.distributed
        torch.distributed.init_process_group("gloo")
        for ranks in ("zero", "all"):
            with rllog.set_adapter("tensorboard", ranks, ranks=ranks) as run:
                run.log_scalar("rank", int(os.environ["RANK"]))
    """
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    python("-m", "torch.distributed.run", "--nproc-per-node", 2, *address, script(source))
    found = {run.name: both_scalars(run.path)["rank"] for run in rllog.read_runs("logs")}
    assert found == {"zero": [(0, 0)], "all/rank_0": [(0, 0)], "all/rank_1": [(0, 1)]}


def test_nested_state_is_restored_in_place():
    alpha, beta, layer = torch.nn.Parameter(torch.ones(1)), torch.ones(1), torch.nn.Linear(1, 1)
    table, weight = defaultdict(int, a=1), layer.weight.item()
    model = {"duals": {"alpha": alpha}, "list": [beta, layer], "table": table}
    with rllog.set_adapter("csv", "run") as run:
        path = run.save_model(model, 1, keep=np.int64(1))
        for tensor in (alpha, beta, layer.weight):
            tensor.data.zero_()
        table.update(a=5, b=5)
        run.load_model(model)
        assert (alpha.item(), beta.item(), layer.weight.item(), table) == (1, 1, weight, {"a": 1})
        assert (model["duals"]["alpha"] is alpha, model["table"] is table) == (True, True)
        path.write_bytes(b"")
        with pytest.raises(ValueError, match=path.name):
            run.load_model(model)


def test_without_a_checkpoint_only_earlier_attempts_are_taken_back():
    for attempt in (1, 2):
        with rllog.set_adapter("tensorboard", "run", resume=True) as run:
            run.log_scalar("setup", attempt, 0)
            assert run.load_model(agent(), rewind=True) is None
            run.log_scalar("loss", attempt)
    assert both_scalars(run.log_dir) == {"setup": [(0, 2)], "loss": [(0, 2)]}


def test_loading_with_logging_off_changes_no_file():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.save_model(agent(), 1)
        run.log_scalar("a", 1)
    before = contents("logs")
    rllog.disable()
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        assert run.load_model(agent()) == 1
    assert contents("logs") == before
