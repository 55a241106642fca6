"""Asking an exported model in this process. TensorFlow is loaded with the first model."""
