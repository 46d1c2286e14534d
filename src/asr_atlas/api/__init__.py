"""The Python entry points for evaluating, fine-tuning, building and publishing. The CLI calls these."""
