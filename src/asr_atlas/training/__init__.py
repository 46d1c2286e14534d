"""Fine-tuning a model, and studies that compare many fine-tunes."""
