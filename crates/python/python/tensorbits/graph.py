"""The coordinate graph: where each lane's elements live, as numbers, formulas or pictures.

A Graph joins dimensions by index transforms, and an IndexMap answers questions about one query
over all its indexes. A Mapping is a tensor's layout, and a Fragment is an operand of one of
INSTRUCTIONS.
"""

# Loading the native library is what makes `_graph` importable.
from tensorbits import _native  # noqa: F401
from tensorbits._graph import (
    INSTRUCTIONS,
    Collision,
    Conflicts,
    Dimension,
    Expr,
    Fragment,
    Graph,
    IndexMap,
    Mapping,
    OutOfBounds,
    Picture,
    VectorWidth,
    symbols,
)

__all__ = [
    "INSTRUCTIONS",
    "Collision",
    "Conflicts",
    "Dimension",
    "Expr",
    "Fragment",
    "Graph",
    "IndexMap",
    "Mapping",
    "OutOfBounds",
    "Picture",
    "VectorWidth",
    "symbols",
]
