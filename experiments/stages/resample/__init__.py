"""Rollouts from sentence boundaries: the outcome along a trace, and how much each sentence matters to it."""
