"""Suggesting replies from a list that people have approved."""
