#!/usr/bin/env python3
"""Writes tests/data/facts/tensorrt-slots.tsv again, from the headers of TensorRT's releases.

The table's rows name the methods, so to add one, add a row with its class, name and signature.
g++ lays the classes out, and each slot is read from its debug information. It needs g++ and readelf.
"""

import argparse
import csv
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "tests/data/facts/tensorrt-slots.tsv"
PARSER_HEADER = "NvOnnxParser.h"
PARSER_CLASSES = ["Parser", "ParserError"]
# All that the headers take from CUDA's.
CUDA_HEADER = "typedef struct CUstream_st* cudaStream_t;\ntypedef struct CUevent_st* cudaEvent_t;\n"
# The table writes these types by their usual names.
SPELLINGS = {"int32_t": "int", "AsciiChar": "char"}

# A class, a method and its signature, as the table has them.
Method = tuple[str, str, str]


@dataclass
class Entry:
    """An entry of DWARF debug information."""

    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Entry"] = field(default_factory=list)

    @property
    def name(self) -> str:
        # readelf puts the form and the offset of a string before it.
        return self.attributes.get("name", "").rsplit("): ", 1)[-1]


@dataclass
class Release:
    major: int
    minor: int
    classes: set[str]
    slots: dict[Method, int]


def debug_information(headers: Path) -> dict[int, Entry]:
    """The entries for every type in the headers, by their offsets."""
    includes = ["NvInfer.h", *([PARSER_HEADER] if (headers / PARSER_HEADER).exists() else [])]
    source = "".join(f"#include <{name}>\n" for name in includes)
    source += "enum Version { MAJOR = NV_TENSORRT_MAJOR, MINOR = NV_TENSORRT_MINOR };\n"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "cuda_runtime_api.h").write_text(CUDA_HEADER)
        unit = Path(scratch, "unit.o")
        flags = ["-w", "-g", "-femit-class-debug-always", "-fno-eliminate-unused-debug-types"]
        compiler = ["g++", *flags, f"-I{headers}", f"-I{scratch}", "-c", "-o", str(unit), "-x", "c++", "-"]
        if subprocess.run(compiler, input=source, text=True, check=False).returncode != 0:
            sys.exit(f"error: g++ cannot compile the headers in {headers}")
        dump = subprocess.check_output(["readelf", "--debug-dump=info", unit], text=True)

    entries = {}
    ancestors: list[Entry] = []
    for line in dump.splitlines():
        if start := re.match(r" <(\d+)><(\w+)>.*\(DW_TAG_(\w+)\)", line):
            del ancestors[int(start[1]) :]
            entry = entries[int(start[2], 16)] = Entry(start[3])
            if ancestors:
                ancestors[-1].children.append(entry)
            ancestors.append(entry)
        elif attribute := re.match(r" +<\w+> +DW_AT_(\w+) *: (.*)", line):
            ancestors[-1].attributes[attribute[1]] = attribute[2]
    return entries


def type_of(entry: Entry, entries: dict[int, Entry]) -> str:
    """The type of a parameter or a result, without `const` and namespaces."""
    if "type" not in entry.attributes:
        return "void"
    inner = entries[int(entry.attributes["type"].strip("<>"), 16)]
    ending = {"pointer_type": "*", "reference_type": "&", "const_type": ""}.get(inner.tag)
    return SPELLINGS.get(inner.name, inner.name) if ending is None else type_of(inner, entries) + ending


def read_release(headers: Path, classes: set[str]) -> Release:
    entries = debug_information(headers)
    types = [entry for entry in entries.values() if entry.tag in ("class_type", "enumeration_type")]
    # A type that is only declared has no children.
    definitions = {entry.name: entry for entry in types if entry.children}
    major, minor = (int(number.attributes["const_value"]) for number in definitions["Version"].children)
    classes = classes if (headers / PARSER_HEADER).exists() else classes - set(PARSER_CLASSES)
    slots = {}
    for name in classes:
        # From 8 on, most public classes `IName` forward their calls to a `VName`, which has the vtable.
        definition = definitions.get(f"V{name}") or definitions.get(f"I{name}")
        for method in definition.children if definition else []:
            slot = re.search(r"DW_OP_constu: (\d+)", method.attributes.get("vtable_elem_location", ""))
            if slot:
                # The first parameter is `this`.
                parameters = [own for own in method.children if own.tag == "formal_parameter"][1:]
                listed = ", ".join(type_of(parameter, entries) for parameter in parameters)
                slots[name, method.name, f"({listed}) -> {type_of(method, entries)}"] = int(slot[1])
    return Release(major, minor, classes, slots)


def cell(method: Method, releases: list[Release]) -> str:
    """The method's slot in the releases of one major, which come oldest first."""
    releases = [release for release in releases if method[0] in release.classes]
    if not releases:
        sys.exit(f"error: a major has no {PARSER_HEADER}\nhint: copy it from the onnx-tensorrt repository")
    slots = {f"{release.major}.{release.minor}": release.slots.get(method) for release in releases}
    first = next((version for version, slot in slots.items() if slot is not None), None)
    if first is None:
        return "-"
    position = list(slots).index(first)
    if any(slot != slots[first] for slot in list(slots.values())[position:]):
        sys.exit(f"error: {'.'.join(method[:2])} does not keep its slot within a major: {slots}")
    return f"{slots[first]} (from {first})" if position > 0 else str(slots[first])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="it holds a folder of headers for each release, by any name"
    )
    folder = parser.parse_args().folder
    with TABLE.open() as file:
        heading, *rows = csv.reader(file, delimiter="\t")
    methods = [(row[0], row[1], row[2]) for row in rows]

    classes = {method[0] for method in methods}
    releases = [read_release(header.parent, classes) for header in folder.rglob("NvInfer.h")]
    majors = defaultdict(list)
    for release in sorted(releases, key=lambda release: (release.major, release.minor)):
        majors[str(release.major)].append(release)
    for major in heading[3:]:
        if major not in majors:
            sys.exit(
                f"error: {folder} has no NvInfer.h of TensorRT {major}\nhint: see {TABLE.parent}/README.md"
            )

    table = [[*heading[:3], *majors]]
    for method in methods:
        cells = [cell(method, own) for own in majors.values()]
        if set(cells) == {"-"}:
            sys.exit(f"error: no release has {' '.join(method)}\nhint: correct that row of {TABLE}")
        table.append([*method, *cells])
    TABLE.write_text("".join("\t".join(row) + "\n" for row in table))
    print(f"wrote {len(methods)} methods from {len(releases)} releases to {TABLE}")


if __name__ == "__main__":
    main()
