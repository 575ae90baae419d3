"""The trace viewer, for the report and for notebooks."""
