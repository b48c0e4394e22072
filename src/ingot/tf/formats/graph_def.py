"""Reads a GraphDef, a MetaGraph or tfcompile's configuration, in binary or text form."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from ingot.errors import Error
from ingot.tf.formats import files, schema
from ingot.tf.formats.schema import Proto
from ingot.tf.formats.tensors import read_varint

# The first field of a file in text form, after any byte-order mark and comments.
_FIRST_FIELD = rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*+)*+(\w*)"


def read_meta_graph(source: files.Source) -> Proto:
    """Return the MetaGraphDef in a file or in bytes. A bare GraphDef is wrapped in one."""
    name = files.describe(source)
    if not isinstance(source, bytes) and Path(source).is_dir():
        raise Error(f"{name} is a folder, not a graph; use ingot.load for a SavedModel")
    data = files.read_bytes(source)
    message_type = _text_type(data) if files.is_text(data) else _binary_type(data)
    if message_type is schema.SavedModel:
        raise Error(f"{name} is a SavedModel, not a graph; use ingot.load on its folder")
    if message_type is schema.MetaGraphDef:
        meta_graph = files.parse(message_type, data, name)
    else:
        meta_graph = schema.MetaGraphDef(graph_def=files.parse(message_type, data, name))
    if not meta_graph.graph_def.node:
        raise Error(f"{name} holds no nodes, so it is not a TensorFlow GraphDef or MetaGraph")
    return meta_graph


def read_config(source: files.Source) -> Proto:
    """Return tfcompile's Config. People write these, so a misspelt field is an error."""
    data = files.read_bytes(source)
    return files.parse(schema.Config, data, files.describe(source), strict=True)


def _text_type(data: bytes) -> Any:
    match = re.match(_FIRST_FIELD, data)
    field = match[1].decode() if match else ""
    for message_type in (schema.MetaGraphDef, schema.SavedModel):
        if field in message_type.DESCRIPTOR.fields_by_name:
            return message_type
    return schema.GraphDef


def _binary_type(data: bytes) -> Any:
    """Tell the messages apart by how they begin.

    A SavedModel opens with a number. A GraphDef opens with a node. A MetaGraph opens with its
    graph, or with a description that has a list of op definitions where a node has its op's name.
    """
    if data.startswith(b"\x08"):
        return schema.SavedModel
    if not data.startswith(b"\n"):
        return schema.MetaGraphDef
    length, start = read_varint(data, 1)
    try:
        node = schema.NodeDef.FromString(data[start : start + length])
    except DecodeError:
        return schema.MetaGraphDef
    return schema.GraphDef if node.op and node.op.isprintable() else schema.MetaGraphDef
