"""The stores under comparison, behind one interface so that every row is written once."""
