defaults:
  - /rllog/run@_here_
  - _self_

adapter: visdom
host: localhost
port: 8097
environment: main
