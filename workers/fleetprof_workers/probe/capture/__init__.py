"""What every capture works with: its context, its locks and the node's budgets."""
