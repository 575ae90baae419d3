"""Which of the paper's hypotheses hold? It also compares conditions, budgets, speakers and human rates."""
