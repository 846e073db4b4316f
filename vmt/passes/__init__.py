"""Rewrites of a built model. They know the core's types, and so serve every family."""
