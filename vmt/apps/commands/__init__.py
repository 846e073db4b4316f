"""One function for each command. They import torch only when run, so that help is quick."""
