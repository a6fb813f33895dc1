"""A node's real disk: its two volumes, the syncing of their logs, and repair after damage."""
