"""The readers, which turn files into tables. `dispatch` chooses among them."""
