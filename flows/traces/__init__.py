"""Episodes as the audit reads them, from our own runs or from users' logs."""
