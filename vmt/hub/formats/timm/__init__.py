"""timm's checkpoints. Their config gives little more than a name, so most is read off the tensors."""
