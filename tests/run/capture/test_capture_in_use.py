import os
import sys
from pathlib import Path

import nbclient
import nbformat
import pexpect
import pyte
import pytest
from helpers import python, read_output, script

pytestmark = pytest.mark.extra

BARS = """
    import time, rllog, tqdm, rich.progress
    with rllog.set_adapter("csv", "run", capture="output"):
        for epoch in tqdm.trange(3, desc="epochs", mininterval=0, bar_format="{desc} {n}"):
            for _ in tqdm.trange(40, desc="batches", mininterval=0, leave=False):
                time.sleep(0.001)
            tqdm.tqdm.write(f"epoch {epoch} is over")
        with rich.progress.Progress(auto_refresh=False) as bars:
            tasks = [bars.add_task(name, total=50) for name in ("collect", "update")]
            for step in range(50):
                for task in tasks:
                    bars.update(task, advance=1, refresh=True)
                if step == 20:
                    print("halfway")
        print("the end")
"""


def test_the_file_has_what_a_terminal_shows_of_tqdm_and_rich():
    environment = {**os.environ, "TERM": "xterm", "PYTHONUTF8": "1"}
    child = pexpect.spawn(sys.executable, [script(BARS)], env=environment, timeout=100)
    screen = pyte.Screen(80, 24)
    pyte.ByteStream(screen).feed(child.read())
    shown = [line.rstrip() for line in screen.display if line.strip()]
    kept = read_output(Path("logs/run/attempts/1")).splitlines()
    assert [line.rstrip() for line in kept if line.strip()] == shown
    assert len(shown) == 8 and shown[3:5] == ["epochs 3", "halfway"] and "100%" in shown[6]


@pytest.mark.parametrize("kernel_watches_descriptors", [True, False])
def test_a_notebook_shows_everything_once_and_keeps_it_once(
    kernel_watches_descriptors, monkeypatch
):
    if kernel_watches_descriptors:  # As it does outside pytest.
        monkeypatch.delenv("PYTEST_CURRENT_TEST")
    monkeypatch.setenv("IPYTHONDIR", os.getcwd())
    sources = [
        "import logging, os, time, rllog; logging.basicConfig(format='%(message)s')",
        "run = rllog.set_adapter('csv', 'run', capture='output')",
        "print('python'); logging.error('logged'); os.system('echo child'); time.sleep(1)",
        "run.close(); print('after')",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
    nbclient.execute(notebook, timeout=100)
    shown = [sorted("".join(out.text for out in cell.outputs).split()) for cell in notebook.cells]
    assert shown[2:] == [["child"] * kernel_watches_descriptors + ["logged", "python"], ["after"]]
    assert sorted(read_output(Path("logs/run/attempts/1")).split()) == ["child", "logged", "python"]


def test_each_job_of_a_hydra_multirun_has_its_own_output():
    source = """
        import logging, os, hydra, rllog
        LOGS = os.path.abspath("logs")

        @hydra.main(version_base=None)
        def main(cfg):
            with rllog.set_adapter("csv", f"seed{cfg.seed}", log_dir=LOGS, capture="output"):
                logging.info("logged %d", cfg.seed)
                print("printed", cfg.seed)

        main()
    """
    shown = python(script(source), "-m", "+seed=1,2,3", "hydra.job.chdir=true").stdout
    for seed in (1, 2, 3):
        kept = read_output(Path(f"logs/seed{seed}/attempts/1"))
        assert kept.endswith(f"logged {seed}\nprinted {seed}\n") and kept.count("\n") == 2
        assert shown.index(f"+seed={seed}") < shown.index(kept)
