"""Backups: taking a checkpoint, the file that holds it, and making a data directory from one."""
