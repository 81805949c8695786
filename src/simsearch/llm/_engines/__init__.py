"""Serving engines: common settings, one adapter each, and the process that runs one."""
