"""The classifier that labels the turns of a dialog with an attribute, such as their act."""
