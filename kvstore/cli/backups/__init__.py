"""The work behind `backup`, `verify`, `restore` and `revert --from`."""
