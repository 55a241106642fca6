"""The exports of messaging apps."""
