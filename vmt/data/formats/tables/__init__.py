"""Data sets in tables: which files are the table, which column is which, and what a cell says."""
