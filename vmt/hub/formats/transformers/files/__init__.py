"""What transformers keeps beside the architecture, read and written."""
