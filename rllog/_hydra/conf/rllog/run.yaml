defaults:
  - /rllog/callback@_global_.hydra.callbacks.rllog

_target_: rllog.set_adapter
exp_name: ${rllog_job_name:}
config_path: null
log_dir: ${hydra:runtime.cwd}/logs
resume: false
timestamp: false
csv_copy: true
background: true
verbose: false
total_steps: null
ranks: zero
rank: null
handle_sigterm: true
capture: null
