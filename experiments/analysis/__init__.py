"""The study's statistics and hypotheses, from the answers of one run or of many."""
