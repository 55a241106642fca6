import numpy as np


def input_logits(model, texts):
    """The logits of each of the head's inputs, with every word kept."""
    batch = model.reader.read(texts)
    inputs = model.classifier.read_out(batch, model.reader.follow(batch, batch.which.values >= 0)).inputs
    return {name: np.asarray(logits) for name, logits in inputs.items()}


def whole_text_logits(model, texts):
    return sum(model.classifier.gains[name] * logits for name, logits in input_logits(model, texts).items())
