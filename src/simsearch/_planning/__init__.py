"""Choosing a device and a kernel. Results have the same bits whatever is chosen, so only time is at stake."""
