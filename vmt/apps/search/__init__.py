"""Searching photos. Nothing here imports torch until a picture or a query must be encoded."""
