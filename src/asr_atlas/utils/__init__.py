"""Shared plumbing: errors, files, logs, hashing, validation and Hub access. It imports no other package."""
