"""The public calls for runs. The commands `train`, `evaluate` and `export` call the same ones."""
