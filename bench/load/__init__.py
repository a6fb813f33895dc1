"""The parts of `bench/locustfile.py`. Importing locust patches sockets for the whole process."""
