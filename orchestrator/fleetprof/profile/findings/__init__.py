"""Rules over what stacks mean. Each gives its evidence and a next step, and one function ranks them."""
