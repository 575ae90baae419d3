"""The stage locate."""
