"""Manual correction of draft transcripts, with a cross-check by a second reviewer."""
