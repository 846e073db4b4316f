"""The training loop, objectives, optimizers and run reports."""
