"""The files and environment variables on which the transcripts of a function or command depend.

A tracer observes what the user's code accesses, `files` decides what is relevant, and `log` stores hashes.
"""
