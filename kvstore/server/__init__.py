"""What the simulator replaces: sockets, threads, child processes, signals and settings."""
