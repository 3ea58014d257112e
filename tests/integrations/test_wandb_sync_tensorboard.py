"""`wandb.init(sync_tensorboard=True)` followed by our `SummaryWriter`, as in CleanRL's scripts."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import python
from wandb_files import WandbFiles, without_our_service

pytestmark = pytest.mark.extra

SCRIPT = """
import sys, rllog, wandb

sys.modules["torch"] = None  # W&B would spend seconds importing it, to patch its writer too.
{before}
wandb.init(sync_tensorboard=True)
writer = rllog.SummaryWriter({arguments})
for step in range(0, 300, 10):
    writer.add_scalar("charts/episodic_return", step / 2, step)
    writer.add_scalar("losses/value_loss", -step, step)
{ending}
"""
RETURNS = [(step, step / 2) for step in range(0, 300, 10)]
OWN_ROW = "wandb.log({'mine': 1}); "
CASES = {
    "finish after close": {"ending": f"writer.close(); {OWN_ROW}wandb.finish()"},
    "finish before close": {"ending": f"{OWN_ROW}wandb.finish(); writer.close()"},
    "never finished": {"ending": f"writer.close(); {OWN_ROW}"},
    "neither ended": {"ending": OWN_ROW},
    "reopened": {"ending": "writer.close(); writer.add_scalar('late', 1, 400); writer.close()"},
    "root_logdir": {
        "before": "wandb.tensorboard.patch(root_logdir='runs')",
        "ending": "writer.close()",
    },
    "attached": {"arguments": "'runs/x', adapter=['tensorboard', {'wandb': {'attach': True}}]"},
    "no events": {"arguments": "'runs/x', adapter='csv'"},
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Side by side, as W&B waits ten seconds for late events at the end of each."""
    root = tmp_path_factory.mktemp("sync_tensorboard")

    def run(case):
        (folder := Path(root, case)).mkdir()
        parts = {"before": "", "arguments": "'runs/x'", "ending": "", **CASES[case]}
        (folder / "script.py").write_text(SCRIPT.format(**parts))
        return folder, python("script.py", cwd=folder, env=without_our_service()).stderr

    with ThreadPoolExecutor(len(CASES)) as pool:
        ended = dict(zip(CASES, pool.map(run, CASES)))
    return {case: (WandbFiles(folder), said) for case, (folder, said) in ended.items()}


@pytest.mark.parametrize("case", list(CASES)[:4])
def test_each_point_arrives_once_under_the_keys_that_torchs_writer_gives(results, case):
    stored, said = results[case]
    assert stored.points("charts/episodic_return", axis="global_step") == RETURNS
    assert len(stored.points("losses/value_loss", axis="global_step")) == 30
    assert any("mine" in row for row in stored.rows) and stored.statuses == ["finished"]
    assert "rllog:" not in said


def test_a_reopened_writer_goes_on(results):
    stored, _ = results["reopened"]
    assert stored.points("charts/episodic_return", axis="global_step") == RETURNS
    assert stored.points("late", axis="global_step") == [(400, 1)]


def test_the_users_root_logdir_gives_its_prefix(results):
    stored, _ = results["root_logdir"]
    assert stored.points("x/charts/episodic_return", axis="global_step") == RETURNS


def test_an_attached_adapter_doubles_nothing(results):
    assert results["attached"][0].points("charts/episodic_return") == RETURNS


def test_a_writer_without_event_files_says_so(results):
    stored, said = results["no events"]
    assert not stored.rows and 'Add "tensorboard"' in said
