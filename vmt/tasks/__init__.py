"""One folder a task: its data set, objective, metrics and report. Training and `vmt eval` both use them."""
