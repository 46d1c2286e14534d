"""The names of the extra columns that one curation step writes and another reads."""

# The kinds of a draft's quality flags, separated by commas.
FLAGS = "flags"
# "kind: evidence" for each flag, separated by semicolons.
FLAG_REASONS = "flag_reasons"
# The clip's review status.
REVIEW = "review"
# The clip's fold, counted from 1. Training folds come first.
FOLD = "fold"
# For a synthetic clip, the id of the clip whose transcript was synthesized.
ORIGINAL_ID = "original_id"
