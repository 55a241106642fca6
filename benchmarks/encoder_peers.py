"""Peers: MiniLM from raw text to vectors, in sentence-transformers and in ONNX Runtime."""

import os
from collections.abc import Callable

import numpy as np
from intent_peers import MINILM

ONNX_MINILM = "Xenova/all-MiniLM-L6-v2"
BATCH, MOST_PIECES = 32, 256  # as in sentence-transformers

Encode = Callable[[list[str]], np.ndarray]


def sentence_transformers() -> Encode:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MINILM).encode


def onnx_runtime() -> Encode:
    """In float32, on batches of texts that are sorted by their number of pieces."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_MINILM, "onnx/model.onnx"), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_PIECES)

    def encode(texts: list[str]) -> np.ndarray:
        pieces = [text.ids for text in tokenizer.encode_batch(texts)]
        order, sums = np.argsort([-len(ids) for ids in pieces]), []
        for start in range(0, len(order), BATCH):
            rows = [pieces[row] for row in order[start : start + BATCH]]
            ids = np.array([row + [0] * (len(rows[0]) - len(row)) for row in rows])
            real = (ids > 0).astype(np.int64)
            states = session.run(None, {"input_ids": ids, "attention_mask": real, "token_type_ids": 0 * ids})
            sums.append((states[0] * real[:, :, None].astype(np.float32)).sum(1))
        vectors = np.concatenate(sums)[np.argsort(order)]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return encode
