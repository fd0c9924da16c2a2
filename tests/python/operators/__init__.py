"""A few small models with many outputs each, since starting a GPU backend costs seconds per model.

Each output is named for what it tests. Cases named `exact_...` hold discontinuous operators, where
the rounding of fp16 could flip a result; the others stay in a range where fp16 is meaningful.
"""

from collections.abc import Iterator

from case import Case

from . import arithmetic, blocks, exporters, indices, layers, movement, recurrent, volumes, windows


def cases() -> Iterator[Case]:
    for module in (windows, blocks, arithmetic, movement, exporters, layers, indices, recurrent, volumes):
        for make in module.MODELS:
            yield make().case(make.__name__)
