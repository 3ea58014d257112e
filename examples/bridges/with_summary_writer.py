"""A script for torch's SummaryWriter, with only its import changed."""

import numpy as np

from rllog import SummaryWriter

writer = SummaryWriter("logs/summary-writer")
writer.add_text("notes", "**bold**, as TensorBoard shows Markdown")
for step in range(100):
    writer.add_scalar("charts/episodic_return", 20 + step, step)
writer.add_histogram("weights", np.random.default_rng(0).normal(size=1000), 99)
writer.close()
