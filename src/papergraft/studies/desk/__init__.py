"""The demo's desk, with all that the stopping and asking studies add to it.

Those two can be used together, so they share this folder. It takes the place of the core's desk.
"""

ENVIRONMENTS = {"desk": f"{__package__}.environment"}
