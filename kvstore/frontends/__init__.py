"""The protocols that clients speak. A handler decodes, calls the service once, and encodes."""
