"""Error counts, averages, intervals and tests. Imports are relative: the published metrics bundle a copy."""
