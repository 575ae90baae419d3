"""Readouts: rules that stop a model's thinking and answer from its activations, and their calibration."""
