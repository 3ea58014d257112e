"""Which processes write."""

from pathlib import Path

import pytest
from helpers import FourMethods, csv_scalars, python

import rllog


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
    expected = ["all" if rank is None else f"all/rank_{rank}"] + ["zero"] * (rank in (None, "0"))
    assert written_folders() == expected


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
