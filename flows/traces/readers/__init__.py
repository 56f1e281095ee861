"""A file for each format of log, and for the shapes of message that several of them share."""
