"""What keeps sandboxed code in: its spec, its system call filter, and its one channel."""
