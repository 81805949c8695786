"""What a model's files say about it."""
