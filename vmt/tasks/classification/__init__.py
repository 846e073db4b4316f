"""Sorting pictures or texts into classes."""
