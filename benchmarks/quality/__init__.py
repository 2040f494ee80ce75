"""How much work each profile fits, through the real planner."""
