"""transformers' layouts, each in a file named for its `model_type`."""
