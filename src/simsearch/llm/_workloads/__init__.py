"""What is asked of a server: seeded prompts of known length, and the user's own."""
