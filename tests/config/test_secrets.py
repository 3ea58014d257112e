"""One rule says what a secret is, wherever it stands."""

import json
import sys

import pytest
from helpers import FourMethods, contents, read_json
from hypothesis import given
from hypothesis import strategies as st

import rllog
from rllog._config import secrets
from rllog._config.plain import to_config
from rllog._config.secrets import Masker

KEY = "hunter1111aaaa2222bbbb"
SECRET_NAMES = (
    *("token", "hub_token", "aws_session_token", "backend_token", "hubToken", "wandb_key"),
    *("api-key", "WANDB_API_KEY", "api_keys", "db.password", "client_secret", "slack_webhook"),
    *("Authorization", "db_pass", "PGPASSWORD"),
)
SETTINGS = [
    ("eos_token", "</s>"),
    ("stop_token", "eos"),
    ("goal_token", "<goal>"),
    ("max_tokens", 512),
    ("loss_per_token", "mean"),
    ("token", 50256),
    ("commit", "4e957e7a1b2c3d4e5f60718293a4b5c6d7e8f901"),
    ("key", "observation"),
    ("obs_key", "robot0_eye_in_hand_image"),
    ("env_key", "Walker2DBulletEnv-v0"),
    ("forward_pass", "fused"),
    ("tokenizer", "gpt2"),
    ("use_auth_token", True),
    ("password", None),
    ("api_key", "${oc.env:KEY}"),
    ("PWD", "/scratch/4e957e7a1b2c3d4e5f60/project"),
]


def as_texts(name, value):
    forms = "{}={}", "{}: {}", "|{}|{}|", "run --{} {} --next", "Args({}='{}', a=1)", "/x?{}={}&a=1"
    forms += "**{}**: {}", "**{}:** {}", "|`{}`|{}|"
    return [*(form.format(name, value) for form in forms), json.dumps({name: str(value)})]


@pytest.mark.parametrize("name", SECRET_NAMES)
def test_a_secret_is_masked_in_every_form(name, monkeypatch):
    mask = Masker()
    assert [*map(mask, as_texts(name, KEY))] == as_texts(name, "***")
    assert mask.command([f"--{name}", KEY, f"{name}={KEY}"]) == [f"--{name}", "***", f"{name}=***"]
    assert to_config({name: [KEY], "other": f"a{KEY}"})[0] == {name: ["***"], "other": "a***"}
    monkeypatch.setenv(name, KEY)
    assert Masker()(f"got {KEY}") == "got ***"


@pytest.mark.parametrize(("name", "value"), SETTINGS)
def test_a_setting_stays_in_every_form(name, value):
    mask, command = Masker(), [f"--{name}", str(value), f"{name}={value}"]
    texts = [text for text in as_texts(name, value) if "?" not in text]
    assert [*map(mask, texts)] == texts
    assert mask.command(command) == command
    assert to_config({name: value})[0] == {name: value}


@pytest.mark.parametrize(
    ("section", "value", "is_secret"),
    [
        ("api_keys", "opensesame", True),
        ("Secrets", "opensesame", True),
        ("passwords", 271828, True),
        ("credentials", KEY, True),
        ("tokens", KEY, True),
        ("auth", "oauth", False),
        ("secret", "red-door", False),
        ("keys", "robot0_eye_in_hand_image", False),
        ("secrets", 3, False),
        ("commits", KEY, False),
        ("hockey", KEY, False),
        ("second_pass", KEY, False),
        ("secrets.wandb", KEY, True),
        ("secrets.wandb", "cartpole", False),
    ],
)
def test_a_section_says_what_is_below_it(section, value, is_secret):
    shown = "***" if is_secret else value
    config = {"lab": {section: {"db": [value]}}, "note": f"has {value}"}
    expected = {"lab": {section: {"db": [shown]}}, "note": f"has {shown}"}
    assert to_config(config)[0] == expected
    assert Masker().command([f"+{section}.db={value}"]) == [f"+{section}.db={shown}"]


@pytest.mark.parametrize("section", ["api_keys", "tokens"])
def test_a_section_that_a_function_has_captured(section):
    captured = {"env": "Ant", section: {"hub": KEY}}
    text = to_config({"make": lambda: captured})[0]["make"]
    assert "'Ant'" in text and KEY not in text


@pytest.mark.parametrize(
    "text",
    [
        "next_token = logits.argmax()\ntoken = tokens[0]\nif password == other:",
        "def load(token: str, key: Array): ...",
        "SyntaxError: unexpected token: foo",
        '{"token": "the", "logprob": -0.1}',
        "12.5 ms/token: 3, the secret door and a key to it",
        "ssh://git@host:22/a https://host:8080/a@b?key=reward",
        "--use-auth --lr 0.1 task-specific-fine-tuning-of-everything",
    ],
)
def test_code_and_prose_stay(text):
    assert Masker()(text) == text


@pytest.mark.parametrize(
    "form",
    [
        "https://{}@git.invalid/env.git",
        "https://me:{}@host",
        "https://hooks.invalid/services/T0/B0/{}",
        "Authorization: Basic {}",
        "sent 'Bearer {}'",
        "['train', '--api-key', '{}']",
    ],
)
def test_a_text_that_announces_its_secret(form):
    assert Masker()(form.format(KEY)) == form.format("***")


@pytest.mark.parametrize(
    ("name", "text", "stored"),
    [
        ("config/wandb_api_key", KEY, "***"),
        ("hub_token", KEY, "***"),
        ("db.password", "opensesame", "***"),
        ("sampled/token", "the", "the"),
        ("level/secret", "behind the red door", "behind the red door"),
        ("commit", KEY, KEY),
    ],
)
def test_a_text_that_its_name_gives_away(name, text, stored):
    with rllog.set_adapter("csv", "run") as run, rllog.SummaryWriter("logs/writer") as writer:
        run.log_text(name, text)
        writer.add_text(name, text)
    texts = [run.media()[0].read_bytes().decode() for run in rllog.read_runs("logs")]
    assert texts == [stored, stored]


def test_a_key_is_known_by_its_makers_prefix():
    assert Masker()(f"got hf_{'aB' * 17}, and ghp_{KEY}") == "got ***, and ***"


def test_secrets_that_overlap_leave_nothing():
    mask = Masker(["password", "two long words"])
    assert mask("password=abc secret=two long words.") == "***=*** secret=***."


def test_a_short_secret_is_only_masked_where_chance_would_not_put_it():
    mask = Masker(["test", "1234", "pw4x", "hunter"])
    assert mask("test 1234 pw4x hunter hunters") == "test 1234 *** *** hunters"


def test_keys_that_differ_in_a_secret_keep_their_values():
    config = to_config({f"db://me:{password}@host": password for password in "ab"})[0]
    assert config == {"db://me:***@host": "a", "db://me:***@host 1": "b"}


@given(st.lists(st.sampled_from([*"=:|'\" ,\n@&?[", "password", "token", "://", "--", KEY])))
def test_no_text_shows_a_known_secret(parts):
    assert KEY not in Masker([KEY])("".join(parts))


@pytest.mark.parametrize(
    "piece",
    ["key=", "key='", 'password="', "key=[", "|key", "://", "://a:", "sk-", "a", "'", "key ", "/"],
)
def test_a_hostile_text_is_read_a_bounded_number_of_times(piece, monkeypatch):
    judged, is_random = [], secrets._looks_random
    monkeypatch.setattr(secrets, "_looks_random", lambda t: judged.append(len(t)) or is_random(t))
    text = f"token={piece * 20_000}"
    assert Masker()(text).startswith("token=")
    assert sum(judged) <= 100 * len(text)


def test_nothing_that_is_stored_has_a_secret_from_anywhere(monkeypatch):
    class Private(FourMethods):
        def __init__(self, exp_name, log_dir, password):
            super().__init__(exp_name, log_dir)

    url = f"https://host/?write_token={KEY}"
    monkeypatch.setattr(sys, "argv", ["train.py", "--hub-token", "hunter-command", f"url={url}"])
    monkeypatch.setenv("SERVICE_TOKEN", "hunter-variable")
    text = f"hunter-command hunter-variable hunter-option hunter-config {KEY}"
    backends = {"tensorboard": {}, Private: {"password": "hunter-option"}}
    with pytest.raises(OSError), rllog.set_adapter(backends, "ppo_hunter-command") as run:
        run.log_hparams({"token": "hunter-config", "url": url, "note": text})
        run.log_text("note", text)
        raise OSError(text)
    assert not [path for path, data in contents("logs").items() if b"hunter" in data]
    assert "hunter" not in str(run.log_dir)
    assert read_json(run.log_dir, "hparams.json")["note"] == "*** *** *** *** ***"


def test_a_writers_table_of_arguments_has_no_secret():
    with rllog.SummaryWriter("run") as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n|lr|0.1|\n|api_key|hunter|")
    assert not [path for path, data in contents("run").items() if b"hunter" in data]
