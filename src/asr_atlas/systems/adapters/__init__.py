"""Adapters that run transformers models. families/*.toml names the adapter of each model family."""
