#!/usr/bin/env python3
"""Usage: compare_headers.py RELEASED_INCLUDE_DIR CURRENT_INCLUDE_DIR

Checks that each released header still gives its structs' layouts, its constants' values and its
functions' types. Only the names are parsed here. The compiler supplies every number.
"""
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

GROWABLE = {"gyre_options", "gyre_counters", "gyre_description", "gyre_host", "gyre_backend_type"}
MAY_RISE = {"GYRE_BACKEND_VERSION"} | {f"sizeof({name})" for name in GROWABLE}


def read_code(path):
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)


def structs(code):
    """Maps each struct to {field: declaration}, with anonymous unions flattened."""
    found = {}
    for name, body in re.findall(r"struct (gyre_\w+) \{(.*?)^\}", code, re.S | re.M):
        found[name] = {}
        for declaration in re.sub(r"union \{|\};", "", body).split(";")[:-1]:
            field = re.search(r"\(\*(\w+)\)", declaration) or re.search(
                r"(\w+)(\[.*\])?$", declaration
            )
            found[name][field[1]] = declaration.strip()
    return found


def constants(code):
    enums = " ".join(re.findall(r"\benum\b[\w ]*\{(.*?)\}", code, re.S))
    macros = re.findall(r"^#define (GYRE_\w+) +\S", code, re.M)
    return sorted(set(re.findall(r"GYRE_\w+", enums) + macros) - {"GYRE_API"})


def probe_source(header, code):
    """A program that prints the header's numbers, and compiles only if its types are the same."""
    # C accepts a second declaration only if it agrees with the first.
    lines = [f"#include <{header}>", "#include <stddef.h>", "#include <stdio.h>"]
    lines += re.findall(r"^(?:GYRE_API|__attribute__|typedef)\b[^;{]*;", code, re.M)
    lines.append("int main(void) {")
    values = constants(code)
    for name, fields in structs(code).items():
        values += [f"sizeof({name})", f"_Alignof({name})"]
        for field, declaration in fields.items():
            if field == "reserved":  # kept for later releases to use
                continue
            values.append(f"offsetof({name}, {field})")
            types = f"__typeof__({field}), __typeof__((({name} *)0)->{field})"
            lines.append(
                f"{{ {declaration}; _Static_assert(__builtin_types_compatible_p({types}),"
                f' "{name}.{field} has another type"); }}'
            )
    lines += [f'printf("{value}=%lld\\n", (long long)({value}));' for value in values]
    return "\n".join(lines + ["}"])


def measure(source, include_dir):
    with tempfile.TemporaryDirectory() as scratch:
        program = f"{scratch}/probe"
        compiler = [os.environ.get("CC", "cc"), "-std=gnu11", "-D_GNU_SOURCE", f"-I{include_dir}"]
        compiled = subprocess.run([*compiler, "-xc", "-", "-o", program], input=source, text=True)
        if compiled.returncode:
            sys.exit(f"The released declarations do not compile with {include_dir}")
        lines = subprocess.check_output(program, text=True).splitlines()
    return {name: int(value) for name, value in (line.split("=") for line in lines)}


def main(released, current):
    problems = []
    count = 0
    current_structs = structs("".join(map(read_code, current.rglob("*.h"))))
    for path in sorted(released.rglob("*.h")):
        code = read_code(path)
        source = probe_source(path.relative_to(released), code)
        before, after = measure(source, released), measure(source, current)
        count += len(before)
        for name, value in before.items():
            if after[name] < value or (after[name] > value and name not in MAY_RISE):
                problems.append(f"{name} was {value}, and is {after[name]}")
        # A new field in old padding moves nothing, but a released program leaves it unset.
        for name, fields in structs(code).items():
            if name in GROWABLE and list(current_structs[name])[: len(fields)] != list(fields):
                problems.append(f"{name} has a new field that is not at its end")
    if problems or not count:
        sys.exit("\n".join(problems) or f"{released} declares nothing")
    print(f"{count} sizes, offsets and constants hold")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
