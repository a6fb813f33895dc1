"""Clocks. Safety never depends on what one reads; timestamps do."""
