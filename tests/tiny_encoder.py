"""A random BERT, small enough for tests."""

import string

import keras
import keras_hub


def write_tiny_encoder(folder, words):
    """It knows `words`, and spells out all others."""
    keras.utils.set_random_seed(0)
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({*words, *letters, *".,?!"})]
    backbone = keras_hub.models.BertBackbone(len(vocabulary), 1, 2, 32, 32, max_sequence_length=64)
    table = backbone.token_embedding.embeddings
    table.assign(keras.random.normal(table.shape))
    backbone.save_to_preset(str(folder))
    keras_hub.tokenizers.BertTokenizer(vocabulary, lowercase=True).save_to_preset(str(folder))
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    return folder
