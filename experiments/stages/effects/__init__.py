"""What does thinking change? Each dose's answers are paired by item with those of the baseline."""
