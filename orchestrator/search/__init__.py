"""Which fits come next, and how they are packed."""
