"""What callers pass in: arrays of any library, columns, ids and numbers, checked and never changed."""
