"""The stage effects."""
