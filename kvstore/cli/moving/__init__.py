"""Read a running etcd, for `kvstore restore etcd://HOST:PORT`."""
