"""Studies: TOML files that declare a set of fine-tunes and the table of their results."""
