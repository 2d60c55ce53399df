"""How well the planner chooses, and the fit of its costs."""
