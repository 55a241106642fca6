"""report.html, and the chapters that each kind of model adds to it."""
