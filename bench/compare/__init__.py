"""The comparison with etcd. `runner` takes each of the `rows` on each of the `systems`."""
