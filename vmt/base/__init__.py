"""What every layer needs: the model card, errors, files, and the choice of device and precision."""
