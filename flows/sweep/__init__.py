"""One sweep, in plain Python: its inputs, plan, memory, loop and results."""
