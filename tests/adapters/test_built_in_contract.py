"""The built-in adapters meet the contract that we ask of others."""

import json

import pytest
from helpers import FourMethods, csv_rows, csv_scalars, event_scalars, event_values, read_json

from rllog.testing import LoggerContract, MemoryLogger


class TestMemory(LoggerContract):
    adapter = MemoryLogger

    def read_scalars(self, logger, name):
        return logger.scalars[name]

    def read_hparams(self, logger):
        return logger.hparams

    def read_last_step(self, logger, kind, name):
        return getattr(logger, f"{kind}s")[name][-1][0]


class TestCSV(LoggerContract):
    adapter = "csv"

    def read_scalars(self, logger, name):
        return csv_scalars(logger.log_dir)[name]

    def read_hparams(self, logger):
        return read_json(logger.log_dir, "hparams.json")

    def read_last_step(self, logger, kind, name):
        return int(
            csv_rows(logger.log_dir, "media.csv" if kind == "video" else "histograms.csv")[-1][
                "step"
            ]
        )


class TestTensorBoard(LoggerContract):
    adapter = "tensorboard"

    def read_scalars(self, logger, name):
        return event_scalars(logger.log_dir)[name]

    def read_hparams(self, logger):
        _, tensor = event_values(logger.log_dir, "tensor")["_hparams_/config"][-1]
        return json.loads(tensor.string_val[0].strip(b"`"))

    def read_last_step(self, logger, kind, name):
        return event_values(logger.log_dir, "image" if kind == "video" else "histo")[name][-1][0]


def test_the_contract_catches_a_backend_that_fails(tmp_path):
    class NoVideo(FourMethods):
        def log_video(self, name, video, step=None, **kwargs):
            raise NotImplementedError

    contract = LoggerContract()
    contract.adapter = NoVideo
    with pytest.raises(AssertionError, match="failed on records"):
        contract.test_videos_take_odd_sizes(tmp_path)
