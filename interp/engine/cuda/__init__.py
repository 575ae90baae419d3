"""Attention on an accelerator."""
