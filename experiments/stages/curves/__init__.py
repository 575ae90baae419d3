"""The stage curves."""
