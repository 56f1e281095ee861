"""A sweep's result for people: in the terminal, in Markdown and as a web page."""
