"""Ways to send load and to time it, which are the same for both stores."""
