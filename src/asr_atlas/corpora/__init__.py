"""The clip record, and reading and writing datasets of clips."""
