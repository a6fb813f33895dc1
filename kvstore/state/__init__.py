"""The replicated state machine.

Every node must compute the same thing from the same entry, so nothing here reads a clock or a
local setting, or lets the order of a set choose anything.
"""
