"""Captions, and answers to questions about pictures."""
