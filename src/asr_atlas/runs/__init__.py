"""Running a system over a selection of clips, and the directory from which a run is resumed and scored."""
