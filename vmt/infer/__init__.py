"""Running trained models fast."""
