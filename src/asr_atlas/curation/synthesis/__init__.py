"""Synthetic speech from transcripts, and training sets that mix it with natural speech."""
