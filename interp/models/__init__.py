"""A model before it thinks: its files, chat template, thinking protocol, hardware and weights."""
