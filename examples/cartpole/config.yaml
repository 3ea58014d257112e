defaults:
  - logger: tensorboard
  - _self_

seed: 0
lr: 0.01
gamma: 0.99
hidden: 64
batch_steps: 1000
total_steps: 60000
resume: false

logger:
  resume: ${resume}
  total_steps: ${total_steps}
  verbose: true

hydra:
  job:
    name: cartpole
