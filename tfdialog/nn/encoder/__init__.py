"""A pretrained sentence encoder. `files` finds one without TensorFlow, and `layer` loads and runs it."""
