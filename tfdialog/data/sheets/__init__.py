"""Writing rows for people to read in a spreadsheet."""
