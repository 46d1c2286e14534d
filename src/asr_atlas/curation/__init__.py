"""Building a corpus: segmentation, review, splitting, statistics and speech synthesis."""
