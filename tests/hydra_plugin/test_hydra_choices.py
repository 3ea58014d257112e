"""The options of an app's config groups are keys of its runs."""

import json
from pathlib import Path

import pytest
from helpers import python, script

import rllog

pytestmark = pytest.mark.extra

CONFIGS = {
    "config": "defaults: [algo: ppo, algo/net: mlp, logger: csv, _self_]\nseed: 0",
    "algo/ppo": "{lr: 0.1, clip: 0.2}",
    "algo/sac": "{lr: 0.3, tau: 0.5}",
    "algo/net/mlp": "width: 8",
}
APP = """
    import hydra, rllog
    from pathlib import Path

    @hydra.main("conf", "config", version_base="1.3")
    def main(cfg):
        with rllog.from_config(cfg.logger) as run:
            run.log_hparams(cfg)
            run.log_scalar("return", 10 * cfg.algo.lr + cfg.seed, 1)
        output = hydra.core.hydra_config.HydraConfig.get().runtime.output_dir
        Path(output, "progress.csv").write_text("step,return\\n1,2\\n")

    main()
"""


def test_after_a_sweep_over_a_group():
    for name, text in CONFIGS.items():
        (path := Path("conf", f"{name}.yaml")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    python(script(APP), "-m", "algo=ppo,sac", "seed=0,1")

    for folder in ("logs", "multirun"):  # Ours, and another logger's in Hydra's own folders.
        listed = python("-m", "rllog", "ls", folder, "--json", "--where", "algo=sac").stdout
        choices = {"algo": "sac", "algo/net": "mlp", "logger": "csv"}
        assert [run["choices"] for run in json.loads(listed)] == [choices] * 2
    runs = rllog.read_runs("logs")
    assert runs[0].hparams["algo"] == {"lr": 0.1, "clip": 0.2, "net": {"width": 8}}
    columns = python("-m", "rllog", "ls", "logs", "--columns", "algo").stdout
    header, _rule, *rows = (line.split()[-1] for line in columns.splitlines()[:6])
    assert (header, rows) == ("algo", ["ppo", "ppo", "sac", "sac"])

    python(script(APP), "algo=sac", f"logger.resume='{runs[0].path}'")
    assert rllog.read_run(runs[0].path).info["choices"]["algo"] == "ppo→sac"
