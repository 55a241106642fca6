"""From raw text to what the models read: words, their ids and vectors, turns, and batches."""
