"""The kinds of dataset that can be loaded. `api.selecting.resolve_source` picks one for an argument."""
