"""Kinds of input: how files become a batch for a model."""
