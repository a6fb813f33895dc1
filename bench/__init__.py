"""Compare kvstore with etcd under the same load. Run `python -m bench --help`."""
