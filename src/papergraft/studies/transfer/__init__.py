"""Whether a harness also helps other models. See docs/studies/transfer.md."""
