"""Asking the research and coding models: prompts, replies, and what they may not repeat."""
