"""Modules that already exist: the library, users' files and harness folders."""
