"""Using a finished model: answers, conversations, triage and comparisons."""
