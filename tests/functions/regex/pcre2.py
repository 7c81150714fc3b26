"""The system's PCRE2 library, as the reference for regular expressions."""

import ctypes
import ctypes.util

LIBRARY_NAME = ctypes.util.find_library("pcre2-8")
CASELESS, UTF = 0x8, 0x80000
# Turns off an optimization that some releases apply wrongly, as to `\R?\s`.
NO_AUTO_POSSESS = 0x4000
NOT_EMPTY_AT_START, ANCHORED = 0x8, 0x80000000


def load_function(name, result_type, *argument_types):
    function = getattr(ctypes.CDLL(LIBRARY_NAME), f"pcre2_{name}_8")
    function.restype, function.argtypes = result_type, argument_types
    return function


class Pcre2:
    def __init__(self):
        pointer, text, size, flags = (
            ctypes.c_void_p,
            ctypes.c_char_p,
            ctypes.c_size_t,
            ctypes.c_uint32,
        )
        self.compile = load_function("compile", pointer, text, size, flags, *[pointer] * 3)
        self.free = load_function("code_free", None, pointer)
        self.match = load_function(
            "match", ctypes.c_int, pointer, text, size, size, flags, pointer, pointer
        )
        self.match_data = load_function("match_data_create", pointer, flags, pointer)(100, None)
        get_offsets = load_function("get_ovector_pointer", ctypes.POINTER(size), pointer)
        self.offsets = get_offsets(self.match_data)

    def find_matches(self, pattern, text, is_caseless=False):
        """List each match as its start offset and group texts; None if `pattern` is invalid."""
        source, subject = pattern.encode(), text.encode()
        error_outputs = [ctypes.byref(ctypes.c_size_t()) for _ in range(2)]
        flags = UTF | NO_AUTO_POSSESS | CASELESS * is_caseless
        code = self.compile(source, len(source), flags, *error_outputs, None)
        if not code:
            return None
        matches, position, options = [], 0, 0
        while position <= len(subject):
            count = self.match(
                code, subject, len(subject), position, options, self.match_data, None
            )
            if count > 0:
                spans = [self.offsets[2 * index : 2 * index + 2] for index in range(count)]
                matches.append((spans[0][0], [subject[start:end].decode() for start, end in spans]))
                position = spans[0][1]
                options = NOT_EMPTY_AT_START | ANCHORED if spans[0][0] == position else 0
            elif options:
                position += len(subject[position:].decode()[:1].encode()) or 1
                options = 0
            else:
                break
        self.free(code)
        return matches
