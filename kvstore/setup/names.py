"""How a certificate says which node it is for."""


def node_name(node: int) -> str:
    """A DNS name among its alternative names, which any CA can issue. Nothing looks it up."""
    return f"kvstore-node-{node}"
