"""Where searches run: the CPU and the GPUs behind one interface, their budgets, and what an index keeps on them."""
