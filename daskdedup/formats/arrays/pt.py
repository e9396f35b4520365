"""Tensors that `torch.save` wrote, read without torch and without unpickling.

The file is a zip of raw storages and a pickle that describes them. The pickle's opcodes are
followed here as a description only: nothing that it names is imported or called.
"""

import io
import pickletools
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.formats import files, naming
from daskdedup.formats.arrays import strided
from daskdedup.formats.arrays.strided import BFLOAT16, Strided
from daskdedup.formats.parts import reading

# torch's private names are part of its file format, so the tests read what torch itself saves.
_STORAGES = {
    "torch HalfStorage": "<f2",
    "torch BFloat16Storage": BFLOAT16,
    "torch FloatStorage": "<f4",
    "torch DoubleStorage": "<f8",
    "torch CharStorage": "|i1",
    "torch ByteStorage": "|u1",
    "torch ShortStorage": "<i2",
    "torch IntStorage": "<i4",
    "torch LongStorage": "<i8",
    "torch BoolStorage": "|b1",
    "torch.storage UntypedStorage": "|u1",
}
# Newer types have no storage of their own, so their maker takes the type too.
_NEWER = "torch._utils _rebuild_tensor_v3"
_NEWER_TYPES = {"torch uint16": "<u2", "torch uint32": "<u4", "torch uint64": "<u8"}
_TENSOR, _PARAMETER = "torch._utils _rebuild_tensor_v2", "torch._utils _rebuild_parameter"
_MAPPING = "collections OrderedDict"
# A tensor with attributes, or of a subclass: its maker, its class and the maker's arguments.
_TYPED = "torch._tensor _rebuild_from_type_v2"
# Settings that people save beside their tensors. They stand for nothing here.
_SETTINGS = re.compile(
    r"torch (Tensor|Size|device|b?float\d+|u?int\d+|bool)|(__builtin__|builtins) set|_codecs encode"
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = ("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE")
# The description is held whole. This much lists about a million ids.
_LONGEST_DESCRIPTION = 1 << 26


@dataclass(frozen=True)
class _Name:
    text: str


@dataclass(frozen=True)
class _Tensor:
    storage: str
    descr: str
    first: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Listed:
    """A list of strings or numbers that was saved beside the tensors."""

    path: str
    key: str
    shape: tuple[int]
    dtype: "np.dtype[Any]"

    def batches(self, start: int, stop: int, step: int) -> Iterator[Any]:
        with reading(self.path, "PyTorch file"), files.open_file(self.path) as file:
            values = _contents(zipfile.ZipFile(file), self.path)[1][self.key]
        for first in range(start, stop, step):
            yield np.array(values[first : min(first + step, stop)], self.dtype)


def open_arrays(path: str) -> dict[str, Strided | Listed]:
    """A file's one tensor, or the tensors and lists of its dictionary."""
    arrays: dict[str, Strided | Listed] = {}
    with reading(path, "PyTorch file"), files.open_file(path) as file:
        if file.read(1) == b"\x80":
            raise InputError(
                f"{path} is a plain pickle, which is never loaded: "
                "save the tensor with torch.save in its default format"
            )
        archive = zipfile.ZipFile(file)
        folder, contents = _contents(archive, path)
        for key, value in contents.items():
            if isinstance(value, _Tensor):
                entry = archive.getinfo(f"{folder}data/{value.storage}")
                arrays[key] = _placed(value, file, entry, path, f'{path}: "{key}"' if key else path)
            elif isinstance(value, list | tuple) and value:
                if (dtype := _list_type(value)) is not None:
                    arrays[key] = Listed(path, key, (len(value),), dtype)
                elif naming.folded(key) in ("id", "ids"):
                    raise InputError(f'{path}: "{key}" must be all integers or all strings')
    return arrays


def _list_type(values: Sequence[Any]) -> "np.dtype[Any] | None":
    """The type that holds a list's values; None if they are mixed, or are not plain."""
    kinds = set(map(type, values))
    if kinds == {int}:
        low, high = min(values), max(values)
        if low >= -(2**63) and high < 2**63:
            return np.dtype("i8")
        return np.dtype("u8") if low >= 0 and high < 2**64 else np.dtypes.StringDType()
    if kinds == {str}:
        return np.dtypes.StringDType()
    return np.dtype(kinds.pop()) if kinds in ({float}, {bool}) else None


def _placed(
    tensor: _Tensor, file: IO[bytes], entry: zipfile.ZipInfo, path: str, name: str
) -> Strided:
    if entry.compress_type != zipfile.ZIP_STORED:
        raise ValueError("its values are compressed, which torch.save never does")
    start = strided.member_offset(file, entry)
    offset = start + tensor.first * np.dtype(tensor.descr).itemsize
    array = Strided(path, name, tensor.shape, tensor.descr, tensor.strides, offset)
    return strided.within(array, start, min(start + entry.file_size, file.seek(0, io.SEEK_END)))


def _contents(archive: zipfile.ZipFile, path: str) -> tuple[str, dict[str, Any]]:
    """The folder inside the zip, and what was saved, by name."""
    found = [entry for entry in archive.infolist() if entry.filename.endswith("/data.pkl")]
    if len(found) != 1:
        raise ValueError("it has no description of its tensors")
    if found[0].file_size > _LONGEST_DESCRIPTION:
        raise InputError(
            f"{path} has over {_LONGEST_DESCRIPTION:,} bytes of Python objects beside its tensors: "
            "save the vectors as one tensor, and the ids in a file of their own"
        )
    folder = found[0].filename.removesuffix("data.pkl")
    order = f"{folder}byteorder"
    if order in archive.namelist() and archive.open(order).read(3) == b"big":
        raise ValueError("it was saved on a big-endian machine")
    value = _follow(archive.read(found[0]), path)
    if isinstance(value, _Tensor):
        return folder, {"": value}
    if not isinstance(value, dict):
        raise InputError(
            f"{path} holds a {type(value).__name__}: "
            "save one 2-D tensor (torch.stack makes one of a list), or a dictionary with one"
        )
    return folder, {str(key): item for key, item in value.items() if isinstance(key, str | int)}


def _follow(description: bytes, path: str) -> Any:
    """The value described by the opcodes that weights need. Any other is refused."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(start: int) -> list[Any]:
        taken = stack[start:]
        del stack[start:]
        return taken

    for opcode, argument, _ in pickletools.genops(description):
        match code := opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if code in _LITERALS or code in _CONSTANTS:
                stack.append(_CONSTANTS.get(code, argument))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "MARK":
                marks.append(len(stack))
            case "EMPTY_TUPLE" | "EMPTY_LIST" | "EMPTY_DICT":
                stack.append({"EMPTY_TUPLE": (), "EMPTY_LIST": [], "EMPTY_DICT": {}}[code])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(take(marks.pop() if code == "TUPLE" else -int(code[-1]))))
            case "APPEND" | "APPENDS":
                items = take(-1 if code == "APPEND" else marks.pop())
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = take(-2 if code == "SETITEM" else marks.pop())
                pairs = zip(items[::2], items[1::2], strict=True)
                stack[-1].update(pair for pair in pairs if isinstance(pair[0], str | int))
            case "GLOBAL" | "STACK_GLOBAL":
                name = str(argument or " ".join(take(-2)))
                known = name in (*_STORAGES, _TENSOR, _NEWER, _PARAMETER, _MAPPING, _TYPED)
                if not (known or _SETTINGS.fullmatch(name)):
                    raise _not_weights(path, name.replace(" ", "."))
                stack.append(_Name(name))
            case "BINPERSID":
                _, kind, key, *_ = stack.pop()
                stack.append(("" + key, _STORAGES[kind.text]))
            case "REDUCE":
                stack.append(_built(*take(-2)))
            case "BUILD":
                # A state_dict's attributes, which describe no value.
                stack.pop()
            case _:
                raise _not_weights(path, f"pickle's {code}")
    return stack[-1]


def _built(maker: _Name, arguments: tuple[Any, ...]) -> Any:
    if maker.text == _NEWER:
        if (descr := _NEWER_TYPES.get(arguments[6].text)) is None:
            raise ValueError(f"a tensor is of {arguments[6].text}, which is not supported")
        typed = (arguments[0][0], descr), *arguments[1:6], *arguments[7:]
        return _built(_Name(_TENSOR), typed)
    if maker.text == _TENSOR:
        (storage, descr), first, shape, strides = arguments[:4]
        if any(type(number) is not int for number in (first, *shape, *strides)):
            raise ValueError("a tensor's shape is not made of integers")
        if any(arguments[6:]):
            raise ValueError("a tensor is a negated view: save tensor.resolve_neg()")
        return _Tensor(storage, descr, first, tuple(shape), tuple(strides))
    if maker.text == _TYPED and arguments[0].text in (_TENSOR, _NEWER):
        return _built(arguments[0], arguments[2])
    return arguments[0] if maker.text == _PARAMETER else {}


def _not_weights(path: str, what: str) -> InputError:
    return InputError(
        f"{path} holds pickled objects ({what:.80}), which are never loaded: "
        "save only tensors, or a dictionary of tensors, lists, strings and numbers"
    )
