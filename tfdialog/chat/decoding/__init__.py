"""Writing replies, inside the graph."""
