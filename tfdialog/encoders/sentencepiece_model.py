"""The fields of SentencePiece's model file that an encoder needs, from `sentencepiece_model.proto`.

The classes that the sentencepiece package ships need a newer protobuf than the one beside TensorFlow.
"""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format

NORMAL, UNKNOWN, CONTROL = 1, 2, 3  # a piece's type
UNIGRAM, BPE = 1, 2  # a model's type

_SCHEMA = """
name: "model.proto"
message_type {
  name: "Piece"
  field { name: "piece" number: 1 type: TYPE_STRING }
  field { name: "score" number: 2 type: TYPE_FLOAT }
  field { name: "type" number: 3 type: TYPE_INT32 }
}
message_type {
  name: "TrainerSpec"
  field { name: "model_type" number: 3 type: TYPE_INT32 default_value: "1" }
}
message_type {
  name: "NormalizerSpec"
  field { name: "precompiled_charsmap" number: 2 type: TYPE_BYTES }
  field { name: "add_dummy_prefix" number: 3 type: TYPE_BOOL default_value: "true" }
}
message_type {
  name: "ModelProto"
  field { name: "pieces" number: 1 type: TYPE_MESSAGE type_name: "Piece" label: LABEL_REPEATED }
  field { name: "trainer_spec" number: 2 type: TYPE_MESSAGE type_name: "TrainerSpec" }
  field { name: "normalizer_spec" number: 3 type: TYPE_MESSAGE type_name: "NormalizerSpec" }
}
"""
_FILE = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
ModelProto: Any = message_factory.GetMessages([_FILE])["ModelProto"]
