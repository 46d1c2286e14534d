"""Finding written numbers in text, and listing the valid readings of each."""
