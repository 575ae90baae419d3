"""The run folder on disk: its manifest, shards, index and locks, and how it is read, written and verified."""
