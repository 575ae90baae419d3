"""The stage ruler."""
