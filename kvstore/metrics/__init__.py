"""What `/metrics` shows.

Each part of a node counts in plain numbers, and describes them as `Metric`s when it is scraped.
Only `exposition` loads prometheus_client. A label never holds a user's text.
"""
