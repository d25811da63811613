"""An import-linter contract for layers that cut across packages. pyproject.toml applies it to the core.

The built-in `layers` and `acyclic_siblings` contracts compare whole packages. The core has one package for each
concept, with a file for each layer inside it, so its layers and its cycles have to be checked file by file.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class ModuleLayers(Contract):
    """No module imports one of a higher layer, and no modules import each other in a cycle.

    Each of `layers` is `NAME: PATTERN ...`, lowest first. A module is in the highest layer that has a pattern for its
    name within `package`. Imports under TYPE_CHECKING count like any others.
    """

    package = fields.StringField()
    layers = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        modules = graph.find_descendants(self.package)
        imports = {each: sorted(graph.find_modules_directly_imported_by(each) & modules) for each in sorted(modules)}
        problems = [*self._upward_imports(imports), *_cycle(imports)]
        return ContractCheck(kept=not problems, metadata={"problems": problems})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for problem in check.metadata["problems"]:
            output.print_error(problem, bold=False)

    def _upward_imports(self, imports: dict[str, list[str]]) -> Iterator[str]:
        layers = {module: self._layer_of(module) for module in imports}
        for importer, (rank, name) in layers.items():
            for imported in imports[importer]:
                higher_rank, higher_name = layers[imported]
                if higher_rank > rank:
                    yield f"{importer} ({name}) may not import {imported} ({higher_name})."

    def _layer_of(self, module: str) -> tuple[int, str]:
        """The rank and the name of its layer."""
        relative = module.removeprefix(f"{self.package}.")
        return max(
            (rank, name)
            for rank, (name, patterns) in enumerate(layer.split(":") for layer in self.layers)
            if any(fnmatchcase(relative, pattern) for pattern in patterns.split())
        )


def _cycle(imports: dict[str, list[str]]) -> Iterator[str]:
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        yield f"These modules import each other in a cycle: {' -> '.join(reversed(error.args[1]))}."
