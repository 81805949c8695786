"""Results for people: tables, plots, and whether the runs in them can be compared."""
