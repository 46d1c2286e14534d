"""One recipe for each model family: its loading, batches and export. The training loop is shared."""
