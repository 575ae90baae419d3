"""Attention on a processor."""
