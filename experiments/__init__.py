"""Item sets, the stages of a study, the report and the command line."""
