"""Which reading does each sentence state? The labels come from a file, a rater model or a small text labeller."""
