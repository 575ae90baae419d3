"""A closed model behind an API."""
