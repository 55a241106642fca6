"""Writing replies and scoring them, inside the graph."""
