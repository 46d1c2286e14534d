"""A module for each corpus layout. A declaration's `reader` names one.

A module defines `read_clips(subset) -> list[Clip]`. It may also define `is_needed(subset, member) -> bool`,
to select the archive members to extract, and `postprocess(clips)`, to correct every form of the corpus.
"""
