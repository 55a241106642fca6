"""The training data of bot frameworks and labelling tools."""
