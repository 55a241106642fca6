"""The supervised training loop, with its checkpoints and its devices."""
