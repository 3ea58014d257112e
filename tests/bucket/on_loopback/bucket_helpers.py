"""Jobs that can lose their machine, and looking at a bucket without rllog."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from helpers import event_scalars, script, wait_until
from typer.testing import CliRunner

import rllog
from rllog.cli._app import _app

MANIFEST = "rllog-manifest.json.gz"
# It trains until the file `stop` appears. Each value says which attempt has logged it.
JOB = """
    import json, os, sys, time, rllog

    url, attempt = sys.argv[1], int(sys.argv[2])
    with rllog.set_adapter("tensorboard", "ppo", log_dir=url, resume=True) as run:
        path = run.log_dir / "checkpoint.json"
        saved = json.loads(path.read_text()) if path.exists() else {"step": 0}
        run.load_state_dict(saved["log"]) if "log" in saved else run.rewind(0)
        step = saved["step"]
        while not os.path.exists("stop") or step < saved["step"] + 20:
            step += 1
            run.log_metrics({"loss": step, "attempt": attempt}, step)
            if step % 7 == 0:
                run.log_text("note", str(step), step)
            if step % 20 == 0:
                new = path.with_name("new.json")
                new.write_text(json.dumps({"step": step, "log": run.state_dict()}))
                new.replace(path)
            with open(f"step-{attempt}", "a") as progress:
                progress.write(".")
            time.sleep(0.004)
"""


@contextmanager
def job(url, attempt, disk, source=JOB, interval=0.05):
    """A process on a machine of its own. Killing it ends its helper too, at the same instant."""
    settings = {"RLLOG_SPOOL": str(disk), "RLLOG_UPLOAD_SECONDS": str(interval)}
    command = [sys.executable, script(source, f"job{attempt}.py"), url, str(attempt)]
    with open(f"errors-{attempt}", "w") as errors:
        process = subprocess.Popen(
            ["unshare", "-pf", "--kill-child", *command], env=os.environ | settings, stderr=errors
        )
    try:
        yield process
    finally:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        with suppress(OSError):  # `unshare` ends only once the whole namespace has.
            for pid in children.read_text().split() if process.poll() is None else ():
                os.kill(int(pid), 9)
                process.wait(60)
        process.kill()
        process.wait()


def steps_done(attempt):
    path = Path(f"step-{attempt}")
    return path.stat().st_size if path.exists() else 0


def await_steps(process, attempt, count):
    def has_come_so_far():
        assert process.poll() is None, errors_of(attempt)
        return steps_done(attempt) >= count

    wait_until(has_come_so_far)


def errors_of(attempt):
    return Path(f"errors-{attempt}").read_text()


def manifest(s3, url):
    return json.loads(gzip.decompress(s3.read(f"{url}/{MANIFEST}")))


def steps(url, name="loss"):
    run = rllog.read_run(url)
    return run.scalars(name).steps.tolist() if name in run.names else []


def steps_in_events(s3, url, name="loss"):
    """As TensorBoard reads them: each object by itself, in the order of their names."""
    with tempfile.TemporaryDirectory() as folder:
        for key in s3.objects(url):
            if "tfevents" in key and "/" not in key:
                Path(folder, key).write_bytes(s3.read(f"{url}/{key}"))
        return [step for step, _ in event_scalars(folder).get(name, [])]


def check_exact(s3, url):
    """The finished run of `JOB` has each step once. Returns which attempt has logged each."""
    run = rllog.read_run(url)
    found, values, _ = run.scalars("loss")
    whole = list(range(1, len(found) + 1))
    assert run.status == "finished" and found.tolist() == values.tolist() == whole
    assert run.scalars("attempt").steps.tolist() == whole == steps_in_events(s3, url)
    assert [int(text.read_bytes()) for text in run.media("note")] == whole[6::7]
    attempts = run.scalars("attempt").values.tolist()
    assert attempts == sorted(attempts)
    return attempts


def log(run, first, last, name="loss"):
    for step in range(first, last + 1):
        run.log_scalar(name, step, step)


def command(*arguments, status=0):
    result = CliRunner().invoke(_app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "rllog-copies" not in result.output and "rllog-edits" not in result.output
    return result.output


def ls(url, *flags):
    return {run["name"]: run for run in json.loads(command("ls", url, "--json", *flags))}
