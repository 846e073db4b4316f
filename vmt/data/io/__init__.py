"""Decoding one file: an image, text, or a table. Nothing here knows what a data set is."""
