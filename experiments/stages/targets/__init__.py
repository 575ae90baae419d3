"""Probes for a user's own labels of items, traces or sentences, and residuals with their labels."""
