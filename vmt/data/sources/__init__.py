"""Samples as batches of tensors, for the loader in `vmt.data.batches`."""
