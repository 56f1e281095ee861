"""The trusted side of each sandboxed process. The other side has the same name in `guests`."""
