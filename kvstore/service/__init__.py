"""What clients may ask of a node, whatever protocol they speak."""
