"""TOML recipes: planning their steps, running them and summarising the results."""
