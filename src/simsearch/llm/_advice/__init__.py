"""Which engine and settings suit a model, a load and a machine."""
