"""Predicting tokens: language modelling and translation."""
