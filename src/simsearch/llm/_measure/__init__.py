"""One run: requests on a schedule, one clock, and the figures made from it."""
