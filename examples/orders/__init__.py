"""An order service. Read `model`, then `shop`, which takes orders, then `worker`.

To see it run, start a cluster with `make run`, and then:

    KVSTORE_URL=http://127.0.0.1:7401 .venv/bin/python -m examples.orders
"""
