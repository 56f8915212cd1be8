"""Turn videos into model-ready tensors."""
