"""Durability: the write-ahead log, and tables that are an overlay in memory over LMDB."""
