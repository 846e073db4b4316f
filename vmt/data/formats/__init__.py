"""Recognising a data set."""
