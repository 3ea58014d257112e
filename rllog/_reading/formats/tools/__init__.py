"""A module for each tool whose files are known by marks of its own.

Its `find` is shown a folder's listing, and yields what it recognises there. So a new tool needs a
module, and a place in `TOOLS`.
"""

from . import (
    acme,
    dvclive,
    hugging_face,
    marl_eval,
    mlflow,
    sacred,
    sample_factory,
    sb3_evaluations,
    summary_writer,
    wandb_chart,
)
from .found import Found, Listing

TOOLS = (
    acme,
    dvclive,
    hugging_face,
    marl_eval,
    mlflow,
    sacred,
    sample_factory,
    sb3_evaluations,
    summary_writer,
    wandb_chart,
)


def recognise(listing: Listing) -> list[Found]:
    """All that any tool knows as its own."""
    return [found for tool in TOOLS for found in tool.find(listing)]
