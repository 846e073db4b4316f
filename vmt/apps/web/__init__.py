"""The server of an index or of a model, with its pages and its JSON API."""
