"""Fails if the modules of a crate import each other in a circle. A module and its own parent count as one."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]
USE = re.compile(r"^\s*(pub(?:\(\w+\))? )?use ([^;]*);", re.MULTILINE)


def paths_in(tree: str) -> Iterator[list[str]]:
    """Each path in the text of a `use`."""
    open_groups: list[list[str]] = [[]]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        path = open_groups[-1] + re.findall(r"\w+", text.split(" as ")[0])
        if mark == "{":
            open_groups.append(path)
        elif text.strip():
            yield path
        if mark == "}":
            open_groups.pop()


class Crate:
    def __init__(self, source: Path) -> None:
        self.texts: dict[Module, str] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            text = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]")[0])
            self.texts[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = text
        # The module that each re-exported name comes from.
        self.origins: dict[Module, Module] = {}
        for module, text in self.texts.items():
            for path in (path for public, tree in USE.findall(text) if public for path in paths_in(tree)):
                self.origins[(*module, path[-1])] = self.home(module, path)

    def home(self, module: Module, path: list[str]) -> Module:
        """The module that defines what `path` names in `module`; `module` itself for another crate's."""
        for name in path:
            if name in ("crate", "super"):
                module = module[:-1] if name == "super" else ()
            elif (*module, name) in self.texts:
                module = (*module, name)
            elif name != "self":
                while self.origins.get((*module, name), module) != module:
                    module = self.origins[(*module, name)]
                break
        return module

    def imports(self, module: Module) -> set[Module]:
        text = self.texts[module]
        paths = [path for _, tree in USE.findall(text) for path in paths_in(tree)]
        paths += [path.split("::") for path in re.findall(r"\b(?:crate|super)(?:::\w+)+", USE.sub("", text))]
        homes = {self.home(module, path) for path in paths}
        return {home for home in homes if home != module[: len(home)] and module != home[: len(module)]}


def circles() -> Iterator[str]:
    for source in sorted(Path(__file__).parents[2].glob("crates/*/src")):
        crate = Crate(source)
        try:
            TopologicalSorter({module: crate.imports(module) for module in crate.texts}).prepare()
        except CycleError as circle:
            yield f"{source.parent.name}: " + " imports ".join(map("::".join, reversed(circle.args[1])))


if __name__ == "__main__":
    sys.exit("\n".join(circles()) or None)
