"""Rollouts: what becomes of a stored trace under an arm. `ablate`, `resample` and `readout --steer` all make them.

`store.py` finds those that a run has, and needs no torch. `making.py` adds those that it lacks.
"""
