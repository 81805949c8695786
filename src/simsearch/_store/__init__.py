"""The rows of an index: its states, the changes that lead from one to the next, and its file."""
