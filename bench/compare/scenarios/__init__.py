"""What the rows run when one plain load is not enough."""
