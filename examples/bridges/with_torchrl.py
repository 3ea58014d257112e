"""A TorchRL trainer that learns by DQN, and a VideoRecorder."""

import torch
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, TransformedEnv
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss
from torchrl.record import VideoRecorder
from torchrl.trainers import LogScalar, Trainer

import rllog
from rllog.integrations.torchrl import TorchRLLogger

with rllog.set_adapter("tensorboard", "torchrl") as run:
    logger = TorchRLLogger(run)
    env = GymEnv("CartPole-v1")
    policy = QValueActor(torch.nn.Linear(4, 2), in_keys=["observation"], spec=env.action_spec)
    loss = DQNLoss(policy, action_space=env.action_spec, delay_value=False)
    trainer = Trainer(
        collector=Collector(env, policy, frames_per_batch=100, total_frames=400),
        total_frames=400,
        frame_skip=1,
        optim_steps_per_batch=1,
        loss_module=loss,
        optimizer=torch.optim.Adam(loss.parameters()),
        logger=logger,
        log_interval=0,
        progress_bar=False,
    )
    LogScalar(("next", "reward"), "reward").register(trainer)
    trainer.train()

    recorder = VideoRecorder(logger, tag="rollout", skip=1)
    filmed = TransformedEnv(GymEnv("CartPole-v1", from_pixels=True, pixels_only=False), recorder)
    filmed.rollout(20, policy)
    recorder.dump()
