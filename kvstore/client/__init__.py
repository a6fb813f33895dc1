"""`Client` and `AsyncClient`. Import them from `kvstore`.

Every call is written once, as a plan: a generator that decides, and yields the `effects` that it
needs. `blocking` and `asynchronous` carry plans out, and decide nothing.
"""
