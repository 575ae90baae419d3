"""The run folder on disk: its manifest, shards, index and locks, and how it is written and verified."""
