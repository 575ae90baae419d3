"""Readers of the public sets. Each gives scenarios, and deals with the quirks of its own files."""
