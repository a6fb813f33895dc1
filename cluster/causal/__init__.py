"""Causal multicast (Birman, Schiper and Stephenson, 1991). It needs no primary and no majority.

Invariants: no message is delivered twice, or ahead of one that its sender had delivered. A message
is sent, and counts in a vector that is sent, only once it is durable here.
Not provided: a total order. Nodes may deliver concurrent messages in different orders.

Slots of the vectors belong to disk ids, so a wiped node never reuses a number. A node that
cannot yet rule out that its disk is an old copy uses the id of its run instead.
"""
