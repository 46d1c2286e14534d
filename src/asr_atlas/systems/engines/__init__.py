"""Systems that do not run on transformers. Each module builds its plan without importing its engine."""
