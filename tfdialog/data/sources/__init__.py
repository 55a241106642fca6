"""Where data comes from: files, standard input and the named data sets."""
