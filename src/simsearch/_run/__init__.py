"""The one way from a call to a kernel: a request, the executor, and the queue in which callers share a scan."""
