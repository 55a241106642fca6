"""Checking and splitting a corpus, and preparing its labels."""
