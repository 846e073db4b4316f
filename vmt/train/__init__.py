"""The training loop, optimizers, parallelism and the folder of a run. It knows no task."""
