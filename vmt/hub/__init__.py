"""Model folders, and other libraries' checkpoints."""
