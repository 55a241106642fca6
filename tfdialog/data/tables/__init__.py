"""From the rows that a reader gives to dialogs and labelled texts."""
