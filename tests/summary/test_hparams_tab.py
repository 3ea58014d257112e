"""Sorting and filtering in a real TensorBoard, with the requests that its HParams tab makes."""

import json

import pytest
from helpers import wait_until
from servers import TensorBoard

import rllog

pytestmark = pytest.mark.extra

CONFIGS = [
    {"kl": 0.02, "keys": ["pixels"], "clip": True, "data": "C:\\data", "limit": 1},
    {"kl": None, "keys": ["pixels", "state"], "clip": None, "data": 'a "b"\nc', "limit": 2},
    {"kl": 0.01, "keys": None, "clip": False, "data": "plain", "limit": float("inf")},
]


@pytest.mark.parametrize("fast", ["true", "false"])
def test_none_and_lists_among_the_values(fast):
    for number, config in enumerate(CONFIGS):
        with rllog.set_adapter("tensorboard", str(number), csv_copy=False) as run:
            run.log_hparams(config)
            run.log_scalar("return", number, 0)

    def ask(route, **request):
        return server.get(f"plugin/hparams/{route}", request=json.dumps(request))

    def rows(**column):
        statuses = ["STATUS_UNKNOWN"]
        answer = ask("session_groups", colParams=[column], sliceSize=9, allowedStatuses=statuses)
        return answer.ok and "".join(row["name"] for row in answer.json()["sessionGroups"])

    with TensorBoard("logs", fast).start() as server:
        wait_until(lambda: rows(hparam="kl") == "012")
        order = {key: rows(hparam=key, order="ORDER_ASC") for key in CONFIGS[0]}
        assert order == {"kl": "201", "keys": "102", "clip": "201", "data": "012", "limit": "012"}
        given = {"excludeMissingValues": True}
        assert rows(hparam="kl", filterInterval={"minValue": 0.015, "maxValue": 1}, **given) == "0"
        columns = {one["name"]: one for one in ask("experiment").json()["hparamInfos"]}
        ticked = {
            box: rows(hparam=key, filterDiscrete=[box], **given)
            for key in ("keys", "data")
            for box in columns[key]["domainDiscrete"]
        }
    assert ticked == {
        "['pixels']": "0",
        "['pixels', 'state']": "1",
        "C:/data": "0",
        "a 'b' c": "1",
        "plain": "2",
    }
    assert [rllog.read_run(f"logs/{number}").hparams for number in (0, 1)] == CONFIGS[:2]
