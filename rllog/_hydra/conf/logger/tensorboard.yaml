defaults:
  - /rllog/run@_here_
  - _self_

adapter: tensorboard
