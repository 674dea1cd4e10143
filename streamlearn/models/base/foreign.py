"""Telling other programs' model files from ours."""

import io
import re


def is_vw_binary(file: io.BufferedReader) -> bool:
    """VW's models start with the length of a version number, and then that. Reads nothing."""
    return bool(re.match(rb"(?s).\0\0\0\d+\.", file.peek(16)))
