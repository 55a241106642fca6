"""Atomic writes, and dialogs on disk."""
