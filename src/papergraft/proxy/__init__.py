"""A harness behind an endpoint that speaks the three APIs."""
