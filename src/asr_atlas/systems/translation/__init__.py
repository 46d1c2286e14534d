"""A translation step after any system, for references that are in another language than the speech."""
