"""The archive: full backups and the committed log between them, kept in a place."""
