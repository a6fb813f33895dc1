"""The clients' I/O: connections, background threads, and the sending of batches."""
