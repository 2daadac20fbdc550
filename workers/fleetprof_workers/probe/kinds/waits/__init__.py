"""What threads wait for, and whether they make progress. Every kind that reads stacks uses it."""
