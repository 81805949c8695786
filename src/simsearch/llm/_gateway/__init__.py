"""One OpenAI-style endpoint in front of engines that start and stop on demand."""
