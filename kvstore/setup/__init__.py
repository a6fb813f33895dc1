"""What a cluster is given before it starts: certificates, an admin token and settings files."""
