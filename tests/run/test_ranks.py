"""Which processes write."""

import pickle
import threading
from pathlib import Path

import pytest
from helpers import FourMethods, csv_scalars, python

import rllog
from rllog import CSVLogger


def written_folders(**keywords):
    for name, ranks in (("zero", "zero"), ("all", "all")):
        with rllog.set_adapter("csv", name, ranks=ranks, **keywords) as run:
            run.log_scalar("a", 1)
    return sorted(path.parent.as_posix()[5:] for path in Path("logs").rglob("scalars.csv"))


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("", None),
        ("WORLD_SIZE=2 RANK=1", "1"),
        ("WORLD_SIZE=2 SLURM_PROCID=1", "1"),
        ("WORLD_SIZE=2 SLURM_PROCID=0 SLURM_NTASKS=2", "0"),
        ("WORLD_SIZE=4 SLURM_PROCID=2 SLURM_NTASKS=4 LOCAL_RANK=0", "2"),
        ("WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", "1"),
        ("WORLD_SIZE=2 PMI_RANK=1", "1"),
        ("WORLD_SIZE=2 NODE_RANK=1", "1_0"),
        ("WORLD_SIZE=4 NODE_RANK=1 LOCAL_RANK=1", "1_1"),
        ("WORLD_SIZE=2 LOCAL_RANK=1 SLURM_PROCID=0 SLURM_NTASKS=1", "1"),
        # Tasks that have a seed each, and perhaps a launcher of their own.
        ("SLURM_PROCID=3 SLURM_NTASKS=8", None),
        ("OMPI_COMM_WORLD_RANK=1", None),
        ("WORLD_SIZE=1 SLURM_PROCID=3", None),
        ("WORLD_SIZE=2 RANK=0 SLURM_PROCID=1 SLURM_NTASKS=2", "0"),
        ("WORLD_SIZE=2 LOCAL_RANK=0 SLURM_PROCID=1 SLURM_NTASKS=8", "0"),
    ],
)
def test_launchers(variables, rank, monkeypatch):
    for assignment in variables.split():
        monkeypatch.setenv(*assignment.split("="))
    # None has joined a process group, so each is a job of its own.
    assert written_folders() == ["all" if rank is None else f"all/rank_{rank}", "zero"]


@pytest.fixture
def join_group(monkeypatch):
    """Makes this the second task of `srun`. Calling it then joins a group, as torch would say."""
    monkeypatch.setenv("SLURM_PROCID", "1")
    return lambda: monkeypatch.setattr("rllog._run.ranks._from_framework", lambda: "1")


@pytest.mark.parametrize("joins", [False, True])
def test_a_numbered_task_decides_at_its_first_point(joins, join_group):
    with rllog.set_adapter("csv", "run") as run:
        run.log_hparams({"seed": 1})
        run.flush()
        assert not any(run.log_dir.iterdir())
        if joins:
            join_group()
        run.log_series("a", [1, 2])
    if joins:
        assert not any(Path("logs").iterdir())
    else:
        stored = rllog.read_run("logs/run")
        assert (stored.hparams, stored.status) == ({"seed": 1}, "finished")
        assert csv_scalars("logs/run") == {"a": [(0, 1), (1, 2)]}


@pytest.mark.parametrize("joins", [False, True])
def test_the_first_point_may_be_a_workers(joins, join_group):
    with rllog.set_adapter("csv", "run") as run:
        Path("handle").write_bytes(pickle.dumps(run))
        if joins:
            join_group()
        source = "import pickle; pickle.load(open('handle', 'rb')).log_scalar('a', 1)"
        assert python("-c", source).stderr == ""
    assert [csv_scalars(run) for run in Path("logs").iterdir()] == [{"a": [(0, 1)]}] * (not joins)


@pytest.mark.parametrize("call", ["close", "flush", "state_dict"])
def test_the_program_waits_for_the_run_that_a_workers_point_is_opening(call, join_group):
    is_being_built, may_go_on = threading.Event(), threading.Event()

    class Slow(CSVLogger):
        def __init__(self, exp_name, log_dir):
            is_being_built.set()
            may_go_on.wait(60)
            super().__init__(exp_name, log_dir)

    with rllog.set_adapter(Slow, "run") as run:
        Path("handle").write_bytes(pickle.dumps(run))
        python("-c", "import pickle; pickle.load(open('handle', 'rb')).log_scalar('a', 1)")
        assert is_being_built.wait(60)
        threading.Timer(0.2, may_go_on.set).start()
        getattr(run, call)()
        assert may_go_on.is_set()
    assert csv_scalars("logs/run") == {"a": [(0, 1)]}


def test_a_numbered_task_rewinds_only_once_it_turns_out_to_write(join_group):
    with rllog.set_adapter("csv", "run", rank=0) as run:
        run.log_scalar("a", 0)
        state = run.state_dict()
        run.log_scalar("a", 99)
    with rllog.set_adapter("csv", "run", resume=True) as run:
        run.load_state_dict(state)
        assert len(csv_scalars("logs/run")["a"]) == 2
        run.log_scalar("a", 1)
    assert csv_scalars("logs/run") == {"a": [(0, 0), (1, 1)]}


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_silent_ranks_folder_is_rank_zeros_and_never_an_older_runs(order):
    for name in ("run", "run_2", "run_3"):
        runs = [rllog.set_adapter("csv", "run", rank=rank) for rank in order]
        assert [run.log_dir.name for run in runs] == [name, name]
        for run in runs:
            run.close()


@pytest.mark.parametrize(("rank", "folders"), [(0, ["all/rank_0", "zero"]), (3, ["all/rank_3"])])
def test_rank_says_it_outright(rank, folders, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert written_folders(rank=rank) == folders


@pytest.mark.parametrize("rank", [-1, 0.5, "first"])
def test_a_bad_rank_is_refused(rank):
    with pytest.raises((TypeError, ValueError), match="rank"):
        rllog.set_adapter("csv", "run", rank=rank)


def test_a_second_writer_is_told_of_rank():
    source = "import rllog; rllog.set_adapter('csv', 'run', resume=True)"
    with rllog.set_adapter("csv", "run"):
        assert "pass rank=" in python("-c", source, status=1).stderr


def test_rank_is_the_runs_and_a_backends_own_goes_among_its_options():
    class AnyKeyword(FourMethods):
        def __init__(self, exp_name, log_dir, **options):
            super().__init__(exp_name, log_dir, colour=options.get("rank"))

    with rllog.set_adapter(AnyKeyword, "run", rank=1) as silent:
        silent.log_scalar("a", 1)
    assert not Path("logs").exists()
    with rllog.set_adapter({AnyKeyword: {"rank": 3}}, "run") as run:
        run.log_scalar("a", 1)
        assert run.adapters["AnyKeyword"].colour == 3
    assert csv_scalars(run.log_dir) == {"a": [(0, 1)]}
