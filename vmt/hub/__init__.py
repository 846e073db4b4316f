"""Model folders, and conversion tables for other libraries' checkpoints."""
