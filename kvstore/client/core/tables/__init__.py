"""The plans behind `Table`. Each runs inside a transaction, on ordinary keys."""
