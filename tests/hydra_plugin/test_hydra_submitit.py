"""Jobs that a launcher starts: submitit's local one under Hydra, and joblib."""

import subprocess
from pathlib import Path

import hydra
import pytest
from helpers import contents, csv_scalars, python, read_json, script

import rllog

pytestmark = pytest.mark.extra

APP = """
    import os, signal, time, hydra, rllog

    def train(run, attempt):
        run.log_scalar("attempt", attempt)
        if attempt == 1:
            # The signal that the launcher sends at the time limit, which is a minute at least.
            os.kill(os.getpid(), signal.SIGUSR2)
            time.sleep(100)

    @hydra.main(config_path=".", config_name="ppo", version_base="1.3")
    def main(cfg):
        attempt = 2 if os.path.exists(f"started_{cfg.style}") else 1
        open(f"started_{cfg.style}", "w").close()
        run = hydra.utils.instantiate(cfg.logger)
        if cfg.style == "with":
            with run:
                train(run, attempt)
        else:
            train(run, attempt)

    main()
"""


def test_a_job_that_times_out_is_requeued_and_each_attempts_status_is_true():
    Path("ppo.yaml").write_text("style: with")
    # The job's process does not import rllog before it composes, yet `+logger` must be ours.
    arguments = "-m hydra/launcher=submitit_local style=with,open +logger=csv logger.resume=true"
    python(script(APP, "train.py"), *arguments.split())
    for style in ("with", "open"):
        folder = f"logs/train,ppo,style={style}"
        last = read_json(folder)
        (first,) = last["earlier"]
        # Hydra 1.3 tells no callback of a SystemExit, so only a `with` block sees it.
        is_seen = style == "with" or not hydra.__version__.startswith("1.3")
        failed, exited = ("failed", "SystemExit", "requeued by submitit"), ("exited", None, None)
        ending = first["status"], first["error"], first.get("cause")
        assert ending == (failed if is_seen else exited)
        assert (last["status"], last["error"], last.get("cause")) == ("finished", None, None)
        assert csv_scalars(folder) == {"attempt": [(0, 1), (1, 2)]}
        assert last["command"] == ["train.py", *arguments.split()]
        assert (last["scheduler"], last["hydra"]["config_name"]) == ("submitit", "ppo")
        assert Path(last["hydra"]["output_dir"], ".hydra").is_dir()
    info = rllog.read_run("logs/train,ppo,style=with").info
    assert ", in train\n" in info["attempts"][0]["traceback"]


PLAIN_APP = """
    import hydra, rllog

    @hydra.main(config_path=".", config_name="ppo", version_base="1.3")
    def main(cfg):
        with rllog.set_adapter("csv", f"lr{cfg.lr}", log_dir=cfg.logs) as run:
            run.log_hparams(cfg)

    main()
"""


@pytest.mark.parametrize("launcher", ["submitit_local", "basic"])
def test_one_job_of_a_sweep_can_be_run_again_without_rllogs_entries(launcher):
    Path("sac.yaml").write_text(f"lr: 0\npassword: ''\nlogs: {Path('logs').absolute()}")
    arguments = f"-m -cn sac hydra/launcher={launcher} hydra.job.chdir=true lr=1,2"
    python(script(PLAIN_APP, "train.py"), *arguments.split(), "password=hunter-two")
    info = rllog.read_run("logs/lr2").info
    assert info["command"][0].endswith("train.py")
    assert info["rerun"].endswith("sac lr=2 'password=***'")
    assert b"hunter" not in b"".join(contents("logs").values())
    subprocess.run(info["rerun"], shell=True, check=True, cwd="/")
    assert rllog.read_run("logs/lr2_2").hparams == info["hparams"]


def test_under_joblib_the_command_and_the_commit_are_the_users():
    Path("code").mkdir()
    source = """
        import joblib, rllog
        def job(name):
            rllog.set_adapter("csv", name).close()
        joblib.Parallel(n_jobs=2)([joblib.delayed(job)("run")])
    """
    script(source, "code/train.py")
    who = "-c user.name=a -c user.email=a@example.org"
    line = f"git init -q && git add . && git {who} commit -qm a && git rev-parse HEAD"
    commit = subprocess.check_output(line, shell=True, cwd="code", text=True).strip()
    python("code/train.py", "--seed", "3")
    info = rllog.read_run("logs/run").info
    assert (info["command"], info["git_commit"]) == (["code/train.py", "--seed", "3"], commit)
    assert info["rerun"].endswith(" code/train.py --seed 3")
