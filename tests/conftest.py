import logging
import os
import re
import signal

import pytest
from hypothesis import HealthCheck, settings
from servers import Visdom

import rllog
from rllog._registry import _registered
from rllog._run import open_runs

os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy", OMP_NUM_THREADS="1")
# The trackers' clients call home, and Comet asks cloud metadata addresses even when it is offline.
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_DISABLE_AGENT_HINT="1",
    COMET_ERROR_TRACKING_ENABLE="false",
    COMET_INTERNAL_REPORTING="false",
    COMET_AUTO_LOG_ENV_DETAILS="false",
    COMET_DISABLE_AUTO_LOGGING="1",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)
# A shell's `&` ignores Ctrl-C, and the children that are to get one would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """With `-m "not extra"`, leave out the files that a base install could not even import."""
    if "not extra" in config.option.markexpr and collection_path.match("test_*.py"):
        marks = re.search("^pytestmark = .*", collection_path.read_text("utf-8"), re.MULTILINE)
        return True if marks and "mark.extra" in marks[0] else None
    return None


@pytest.fixture(autouse=True, scope="session")
def cache_outside_the_home(tmp_path_factory):
    """For the whole session, since fixtures of a wider scope than a test read runs too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLLOG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fresh_state(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    # Or on a busy machine, a run's files could still change after `flush` and `close`.
    monkeypatch.setattr("rllog._store.attempts._FACTS_PATIENCE", 10)
    monkeypatch.setattr("rllog._run.owner._RUN_FILE_GRACE", 10)
    for size in ("COLUMNS", "LINES"):  # readline sets them for children, unseen by `os.environ`.
        monkeypatch.delenv(size, raising=False)
        os.unsetenv(size)
    yield
    rllog.enable()
    _registered.clear()
    for run in list(open_runs):
        run.close(timeout=2)
    open_runs.clear()


@pytest.fixture
def warned():
    """rllog's warnings so far, as text."""
    messages = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("rllog").addHandler(handler)
    yield messages
    logging.getLogger("rllog").removeHandler(handler)


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr("rllog._delivery.lane.PATIENCE", 3.0)


@pytest.fixture(scope="module")
def visdom(tmp_path_factory):
    with Visdom(tmp_path_factory.mktemp("visdom")) as server:
        yield server.start()
