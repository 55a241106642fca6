"""Atomic writes, unfinished files, and dialogs on disk."""
