_target_: rllog._hydra.CloseRuns
