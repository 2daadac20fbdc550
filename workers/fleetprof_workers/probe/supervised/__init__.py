"""Running child programs that can't outlive their deadline or the agent."""
