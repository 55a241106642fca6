"""Reading a Hugging Face tokenizer's files into `Pieces`.

The older files, such as `vocab.txt`, are first put into the form of `tokenizer.json`.
"""

import base64
from collections.abc import Container
from pathlib import Path
from typing import Any

import sentencepiece
from google.protobuf.message import DecodeError

from tfdialog.nn.encoder.files import Damaged, Unsupported, read_json, require
from tfdialog.nn.encoder.pieces import ModelProto, Pieces

Json = dict[str, Any]

_FILE = "tokenizer.json"
_NORMAL, _UNKNOWN, _CONTROL = 1, 2, 3  # SentencePiece's types of piece
_UNIGRAM, _BPE = 1, 2  # and its types of model
_MOST_SPARE_ROWS = 127
_MOST_FILLERS = 10  # pieces that no merge makes, such as RoBERTa's madeupword0000
_SPLITTERS = {
    "WordPiece": [["BertPreTokenizer"]],
    "BPE": [["ByteLevel"]],
    "Unigram": [["Metaspace"], ["WhitespaceSplit", "Metaspace"]],
}
_FAMILIES = ("Bert", "DistilBert", "Electra", "Roberta", "XLMRoberta")
_CLASSES = [f"{family}Tokenizer{speed}" for family in _FAMILIES for speed in ("", "Fast")]
_NORMALIZERS = {"Lowercase": "lower", **{form: form for form in ("NFC", "NFD", "NFKC", "NFKD")}}
# The names of BertNormalizer's settings in tokenizer_config.json.
_BERT_SETTINGS = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "handle_chinese_chars": "tokenize_chinese_chars",
}


def read_vocabulary(folder: Path, rows: int, complete: bool) -> tuple[int, Pieces]:
    """The number of pieces and the tokenizer of an encoder whose table of pieces has so many `rows`.

    Files that are known to be `complete` may leave any number of rows unused.
    """
    stated = read_json(folder, "tokenizer_config.json")
    require(stated, "tokenizer_config.json", truncation_side="right", never_split=None, auto_map=None)
    whole = read_json(folder, _FILE)
    file, older = _older_files(folder)
    if "model" in whole:
        # Nothing else reads the older files, but one that disagrees shows that the folder is not sound.
        if older and _sizes(older["model"]) != _sizes(whole["model"]):
            raise Damaged(f"its {file} and its {_FILE} hold vocabularies of different sizes")
        file = _FILE
    elif not (whole := older):
        raise Unsupported(f"it has no {_FILE}, vocab.txt, vocab.json or sentencepiece.bpe.model")

    # Transformers applies tokenizer_config.json over tokenizer.json, unless it names no family's tokenizer.
    if stated.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend") and file == _FILE:
        stated = {}
    require(stated, "tokenizer_config.json", tokenizer_class=_CLASSES)

    vocabulary = _vocabulary(whole["model"])
    for token in whole.get("added_tokens") or ():
        if not token["special"] or (token["id"] >= len(vocabulary) and token["content"] != "<mask>"):
            raise Unsupported(f"its tokenizer has added tokens, such as {token['content']!r}")
    if not complete or len(vocabulary) > rows:
        check_size(len(vocabulary), rows, file, plain=file == "vocab.txt")
        check_size(len(whole["model"]["vocab"]), rows, file, plain=False)  # without the numbers that none has
    return len(vocabulary), _pieces(whole, vocabulary, stated, file)


def _pieces(whole: Json, vocabulary: list[str], stated: Json, file: str) -> Pieces:
    """The tokenizer that `whole` describes, with the settings that are `stated` in tokenizer_config.json."""
    model, splitters = whole["model"], _steps(whole.get("pre_tokenizer"), "pretokenizers")
    evident_kind = "BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece"
    kind: Any = model.get("type") or evident_kind
    splits = [step["type"] for step in splitters]
    require({"model": kind}, file, model=list(_SPLITTERS))
    require({"pre_tokenizer": splits or "none"}, file, pre_tokenizer=_SPLITTERS[kind])
    require(model, file, dropout=None, byte_fallback=False, end_of_word_suffix=None, ignore_merges=False)
    require(model, file, continuing_subword_prefix="##" if kind == "WordPiece" else None)
    require(splitter := splitters[-1], file, replacement="▁")
    spelling, characters = _spelling(whole.get("normalizer"), stated, kind)
    marks = _marks(whole.get("post_processor"))
    if kind == "WordPiece":
        require(model, file, max_input_chars_per_word=100)
        if model["unk_token"] not in model["vocab"]:
            raise Damaged(f"its {file} lacks the piece {model['unk_token']}")
        return Pieces(kind, "\n".join(vocabulary), spelling, *marks, model["unk_token"])

    special = {token["content"] for token in whole.get("added_tokens") or ()}
    if (spaced := stated.get("add_prefix_space")) is None:
        spaced = splitter.get("add_prefix_space", splitter.get("prepend_scheme") != "never")
    if kind == "BPE":
        if splitter.get("use_regex") is False:
            raise Unsupported(f"its {file} sets use_regex to false")
        spelling += ["first space"] * spaced
        proto = _byte_pair_model(vocabulary, _merges(model), len(special))
    else:
        spelling += ["spaces"] * ("WhitespaceSplit" in splits)
        proto = _sentencepiece_model(model["vocab"], model["unk_id"], special)
        proto.normalizer_spec.add_dummy_prefix = spaced
        proto.normalizer_spec.precompiled_charsmap = characters
    return Pieces(kind, base64.b64encode(proto.SerializeToString()).decode(), spelling, *marks)


def check_size(pieces: int, rows: int, file: str, plain: bool) -> None:
    """Refuses a vocabulary that does not fit its table, which may have a few rows to spare.

    A `plain` list of pieces, unlike JSON, can still be read when it was cut short. So it may leave rows
    unused only if the table was padded to a multiple of 8.
    """
    spare = 0 if plain and rows % 8 else min(_MOST_SPARE_ROWS, rows // 10)
    if not rows - spare <= pieces <= rows:
        raise Damaged(f"its {file} holds {pieces:,} pieces, but its weights are for {rows:,}")


def _older_files(folder: Path) -> tuple[str, Json]:
    """The names of a tokenizer's older files, and what they hold in the form of `tokenizer.json`."""
    marks = ["<s>", "</s>"]
    whole: Json = {}
    if (folder / (file := "sentencepiece.bpe.model")).is_file():
        try:
            proto = ModelProto.FromString((folder / file).read_bytes())
        except DecodeError:
            proto = ModelProto()
        if not proto.HasField("normalizer_spec"):  # which comes after the pieces
            raise Damaged(f"its {file} cannot be read")
        if proto.trainer_spec.model_type != _UNIGRAM:
            raise Unsupported(f"its {file} is not a unigram model")
        # XLM-RoBERTa numbers the pieces in an order of its own.
        numbers = {"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3}
        scored = [(piece, 0.0) for piece in numbers]
        scored += [(piece.piece, piece.score) for piece in proto.pieces[3:]]
        characters = base64.b64encode(proto.normalizer_spec.precompiled_charsmap)
        whole["model"] = {"type": "Unigram", "unk_id": 3, "vocab": scored}
        whole["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": characters}
        whole["pre_tokenizer"] = {"pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace"}]}
    elif (folder / (file := "vocab.txt")).is_file():
        marks = ["[CLS]", "[SEP]"]
        numbers = {piece: number for number, piece in enumerate(_lines(folder, file))}
        whole["model"] = {"type": "WordPiece", "unk_token": "[UNK]", "vocab": numbers}
        whole["normalizer"], whole["pre_tokenizer"] = {"type": "BertNormalizer"}, {"type": "BertPreTokenizer"}
    elif (folder / "vocab.json").is_file():
        file, numbers = "vocab.json with merges.txt", read_json(folder, "vocab.json")
        merges = [line for line in _lines(folder, "merges.txt") if not line.startswith("#version")]
        whole["model"] = {"type": "BPE", "vocab": numbers, "merges": merges}
        whole["pre_tokenizer"] = {"type": "ByteLevel", "add_prefix_space": False}
    else:
        return "", whole
    if missing := [mark for mark in marks if mark not in numbers]:
        raise Damaged(f"its {file} lacks the piece {missing[0]}")
    special = {piece: numbers[piece] for piece in (*marks, "<pad>") if piece in numbers}
    special |= read_json(folder, "added_tokens.json")
    whole["added_tokens"] = [{"id": id_, "content": piece, "special": True} for piece, id_ in special.items()]
    start, end = ((mark, numbers[mark]) for mark in marks)
    return file, whole | {"post_processor": {"cls": start, "sep": end}}


def _lines(folder: Path, file: str) -> list[str]:
    try:
        text = (folder / file).read_text("utf-8")
    except (UnicodeDecodeError, FileNotFoundError) as error:
        raise Damaged(f"its {file} cannot be read ({type(error).__name__})") from None
    if "\0\0" in text:
        raise Damaged(f"its {file} holds a stretch of zeros")
    return text.removesuffix("\n").split("\n")


def _vocabulary(model: Json) -> list[str]:
    """The pieces in the order of their numbers. A number that no piece has gets one that no text holds."""
    if isinstance(model["vocab"], list):
        return [piece for piece, _ in model["vocab"]]
    pieces = {number: piece for piece, number in model["vocab"].items()}
    return [pieces.get(number) or f"[unused {number}]" for number in range(max(pieces, default=-1) + 1)]


def _merges(model: Json) -> list[str]:
    """The piece that each merge makes, the earliest first."""
    return ["".join(pair.split(" ") if isinstance(pair, str) else pair) for pair in model.get("merges", ())]


def _sizes(model: Json) -> tuple[int, int]:
    """The numbers of pieces and of merges, without the mask, which the older files may leave out."""
    return sum(piece != "<mask>" for piece in _vocabulary(model)), len(model.get("merges", ()))


def _steps(step: Json | None, key: str) -> list[Json]:
    """The steps of a `Sequence` that lists them under `key`, or else the one step or none."""
    if step and key in step:
        return [inner for each in step[key] for inner in _steps(each, key)]
    return [step] if step else []


def _spelling(normalizer: Json | None, stated: Json, kind: str) -> tuple[list[str], bytes]:
    """A normalizer's steps as `pieces.normalize` names them, and SentencePiece's map of characters."""
    spelling, characters = [], b""
    for step in _steps(normalizer, "normalizers"):
        name = step["type"]
        if kind == "Unigram" and (name == "Strip" or step.get("pattern") == {"Regex": " {2,}"}):
            continue  # SentencePiece drops spare spaces itself
        if characters:
            raise Unsupported(f"its {_FILE} has the normalizer {name} after Precompiled")
        if name == "Precompiled" and kind == "Unigram":
            characters = base64.b64decode(step["precompiled_charsmap"] or "")
        elif name == "BertNormalizer":
            step = step | {own: stated[key] for own, key in _BERT_SETTINGS.items() if key in stated}
            lower, plain = step.get("lowercase", True), step.get("strip_accents")
            spelling += ["clean", "spaces"] * step.get("clean_text", True)
            spelling += ["chinese"] * step.get("handle_chinese_chars", True)
            spelling += ["NFD", "no accents"] * (lower if plain is None else plain) + ["lower"] * lower
        else:
            require({"normalizer": name}, _FILE, normalizer=[*_NORMALIZERS, "StripAccents"])
            spelling.append(_NORMALIZERS.get(name, "no marks"))
    return spelling, characters


def _marks(processor: Json | None) -> tuple[int, int]:
    """The numbers of the pieces before and after a text."""
    for step in _steps(processor, "processors"):
        if "cls" in step:
            return step["cls"][1], step["sep"][1]
        match step.get("single"):
            case [{"SpecialToken": start}, {"Sequence": {"type_id": 0}}, {"SpecialToken": end}]:
                (first,), (last,) = (step["special_tokens"][mark["id"]]["ids"] for mark in (start, end))
                return first, last
    raise Unsupported(f"the post_processor of its {_FILE} does not put one mark at each end of a text")


def _sentencepiece_model(scored: list[tuple[str, float]], unknown: int, unused: Container[str]) -> Any:
    """A model of pieces with their scores, which never finds those that are `unused` in a text."""
    proto = ModelProto()
    for piece, score in scored:
        proto.pieces.add(piece=piece, score=score, type=_CONTROL if piece in unused else _NORMAL)
    proto.pieces[unknown].type = _UNKNOWN
    return proto


def _byte_pair_model(vocabulary: list[str], merged: list[str], special_tokens: int) -> Any:
    """A SentencePiece model that merges as a byte-level BPE does, since a merge's score is minus its rank.

    It reads each byte as its Latin-1 character. SentencePiece reserves the space and NUL, so they keep
    GPT-2's `Ġ` and `Ā`, and a NUL arrives as U+FFFF.
    """
    ranks = {piece: rank for rank, piece in reversed(list(enumerate(merged)))}
    unmerged = [piece for piece in vocabulary if len(piece) > 1 and piece not in ranks]
    if ranks.keys() - set(vocabulary) or len(unmerged) > special_tokens + _MOST_FILLERS:
        raise Damaged("its merges do not make the pieces of its vocabulary")
    # GPT-2 writes the bytes that cannot be printed as the characters from U+0100 on.
    unprintable = [*range(33), *range(127, 161), 173]
    latin = {256 + number: byte for number, byte in enumerate(unprintable) if byte not in (0, 32)}
    scored = [(piece.translate(latin), -float(ranks.get(piece, 0))) for piece in vocabulary]
    unused = {piece.translate(latin) for piece in unmerged}
    # Every byte has a piece, so no text needs the unknown one that SentencePiece asks for.
    unknown = vocabulary.index("<unk>" if "<unk>" in unused else unmerged[0])
    proto = _sentencepiece_model(scored, unknown, unused)
    sentencepiece.set_min_log_level(1)
    mapping = sentencepiece.SentencePieceNormalizer(norm_map=[(" ", "Ġ"), ("\xef\xbf\xbf", "Ā")])
    proto.MergeFromString(mapping.serialized_model_proto())
    proto.trainer_spec.model_type, proto.normalizer_spec.add_dummy_prefix = _BPE, False
    return proto
