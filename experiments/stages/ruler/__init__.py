"""Can the forced answers be trusted? They are checked against other suffixes, and against free continuations."""
