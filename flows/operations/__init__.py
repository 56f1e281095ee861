"""What a command or a deployment does from start to end: sweep, evaluate, publish and recheck."""
