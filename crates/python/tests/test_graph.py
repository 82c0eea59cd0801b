import ctypes
import random
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import tensorbits
from tensorbits.graph import INSTRUCTIONS, Expr, Fragment, Graph, Mapping, symbols

M, N = symbols("M N")


def ragged_load():
    """Workgroups of 64 lanes take a row each, and a loop goes along the columns."""
    graph = Graph()
    load = graph.add_operation("LoadTiled")
    tensor = graph.add("User", M * N, operation=load)
    row = graph.add("SubDimension", M, stride=N, operation=load)
    column = graph.add("SubDimension", N, stride=1, dim=1, operation=load)
    group, lane = graph.add("Workgroup", M.div_ceil(64)), graph.add("Lane", 64)
    graph.add_edge("Split", tensor, [row, column])
    graph.add_edge("Tile", row, [group, lane])
    graph.validate()
    return graph, load, (group, lane, column), tensor


def test_a_query_answers_in_kind():
    graph, _, (group, lane, column), tensor = ragged_load()
    b, t, j = symbols("b, t, j")
    assert graph.reverse({group: b, lane: "t", column: j}, tensor) == (b * 64 + t) * N + j
    assert graph.reverse({group: 0, lane: 2, column: 1}, tensor) == 2 * N + 1
    assert graph.guard({group: b, lane: t, column: j}, tensor) == (b * 64 + t).less_than(M)
    assert graph.strides({group: b, lane: t, column: j}, [tensor], group) == (64 * N,)

    bound = graph.bind(M=130, N=5)
    assert bound.reverse({group: 2, lane: np.int32(1), column: 4}, tensor) == 649
    assert bound.forward({tensor: 649}, [group, lane, column]) == (2, 1, 4)
    lanes, columns = np.arange(64, dtype=np.uint8)[::2, None], [0, 4]
    found = bound.reverse({group: 1, lane: lanes, column: columns}, tensor)
    assert found.dtype == np.int64
    assert (found == (64 + lanes.astype(int)) * 5 + columns).all()


def test_dimensions_are_found_and_never_replaced_unasked():
    graph, load, (_, lane, column), tensor = ragged_load()
    assert graph.get_dimension("User", load) == tensor
    assert graph.get_dimension("SubDimension", load, 1) == column
    assert (column.kind, column.size, column.stride, column.dim) == ("SubDimension", N, 1, 1)
    with pytest.raises(LookupError, match="expected a Lane, found no such connection"):
        graph.get_dimension("Lane", load)
    with pytest.raises(ValueError, match="expected a free key"):
        graph.add("User", 1, operation=load)
    graph.connect(load, tensor, "DEST")
    with pytest.raises(ValueError, match="expected a free key"):
        graph.connect(load, lane, "dest")
    graph.connect(load, lane, "DEST", replace=True)
    assert graph.get_dimension("Lane", load, "DEST") == lane


def test_questions_give_counter_examples():
    graph, _, given, tensor = ragged_load()
    load = graph.bind(M=130, N=6).index_map(given, tensor)
    fault = load.find_out_of_bounds()
    assert (fault.point, fault.dimension.kind, fault.index) == ((2, 2, 0), "SubDimension", 130)
    assert load.fix({given[0]: 1}).find_out_of_bounds() is None
    assert (load.find_collision(), load.locate(649)) == (None, [(1, 44, 1)])
    assert (load.vector_width().elements, load.table().shape) == (2, (3, 64, 6))

    collision = Mapping.from_cute("(4,4):(3,1)").index_map().find_collision()
    assert (collision.first, collision.second, collision.indexes) == ((0, 3), (1, 0), (3,))
    width = Mapping.from_cute("(2,4):(6,1)").index_map().vector_width()
    assert (width.elements, width.point, width.offsets) == (2, (1, 0), (6, 7, 8, 9))


def test_padding_is_minus_one_in_an_array():
    graph = Graph()
    inner, outer = graph.add("Linear", 2), graph.add("Linear", 4)
    graph.add_edge("Pad", inner, outer, left=1)
    assert graph.reverse({outer: range(4)}, inner).tolist() == [-1, 0, 1, -1]
    with pytest.raises(ValueError, match="which is padding"):
        graph.reverse({outer: 0}, inner)


def test_fragments_and_conflicts():
    a = Fragment("mfma_16x16x16_f16", "A")
    assert (a.dims, a.bits, a.is_checked, a.locate(3, 9)) == ((16, 16), 16, True, [(35, 1)])
    plain = Mapping.named("nd", (16, 64))
    conflicts = a.conflicts(plain)
    assert (conflicts.ways, conflicts.vector, conflicts.lanes) == (16, 4, tuple(range(16)))
    assert a.access(plain).conflicts("cdna4", 16).ways == 8
    assert a.conflicts(Mapping.from_cute("Sw<4,2,4> o (16,64):(64,1)")).bank is None
    assert "wgmma_m64n256k16_bf16" in INSTRUCTIONS


def test_pictures_are_well_formed():
    title = "</text><script>&"
    for shown in [Fragment("mma_m16n8k16_f16", "D"), Mapping.named("swizzle_128b", (8, 64))]:
        assert ElementTree.fromstring(shown._repr_svg_()).tag.endswith("svg")
    picture = ElementTree.fromstring(str(Mapping.from_cute("(4,4)").picture(title=title)))
    assert picture.find("{*}text").text.startswith(title)
    assert Mapping.named("nd", ["M", "N"])._repr_svg_() is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g, x, y: g.add("Warp"), ValueError, "one of User, SubDimension"),
        (lambda g, x, y: g.add("Lane", "a b"), ValueError, "ASCII letters"),
        (lambda g, x, y: g.add("Lane", -1), ValueError, "an integer from 0"),
        (lambda g, x, y: g.add("Lane", dim=1), ValueError, "has no axis"),
        (lambda g, x, y: g.add_edge("Swizzle", x, y, bits=1), ValueError, "argument base"),
        (lambda g, x, y: g.add_edge("Tile", x, y, left=1), ValueError, "found left"),
        (lambda g, x, y: Graph().forward({x: 0}, y), ValueError, "of another"),
        (lambda g, x, y: g.forward({}, y), ValueError, r"an index for Lane\{4\}"),
        (lambda g, x, y: g.forward({x: [0, -1]}, y), ValueError, "indexes from 0"),
        (lambda g, x, y: g.forward({x: [0.5]}, y), TypeError, "found float64"),
        (lambda g, x, y: M // 0, ValueError, "divisor above 0"),
        (lambda g, x, y: Expr("int").emit("c"), ValueError, "does not reserve"),
        (lambda g, x, y: Mapping.named("nd", [M, N])([1], [1]), ValueError, "bind the graph"),
    ],
)
def test_mistakes_are_explained(call, error, message):
    graph = Graph()
    x, y = graph.add("Lane", 4), graph.add("Linear", 4)
    graph.add_edge("PassThrough", x, y)
    with pytest.raises(error, match=message):
        call(graph, x, y)


def random_mapping(chance):
    """Random edges from an M by N matrix, whose results are flattened at the end."""
    graph = Graph()
    axes = [graph.add("SubDimension", size, stride=1) for size in (M, N)]
    live = list(axes)
    for _ in range(chance.randrange(6)):
        inputs = [live.pop(chance.randrange(len(live)))]
        size, number, options = Expr(inputs[0].size), chance.choice([2, 3, 4, 8, N]), {}
        kind = chance.choice(["Tile", "Tile", "Pad", "Swizzle", "Flatten", "Xor", "Piecewise"])
        if kind in ("Flatten", "Piecewise") and live:
            inputs.append(live.pop())
            sizes = [size * inputs[1].size]
            if kind == "Piecewise":
                kind, test = "PiecewiseAffineJoin", (0, chance.choice(["==", "<", "<="]), 2)
                options = {"condition": test, "then": ([5, 1], 0), "otherwise": ([1, 3], 7)}
        elif kind == "Xor" and live and live[-1].size in (2, 4, 8):
            inputs.append(live.pop())
            sizes = [size, inputs[1].size]
        elif kind == "Pad":
            sizes, options = [size + 3], {"left": 2}
        elif kind == "Swizzle":
            sizes, options = [size], {"bits": 2, "base": 0, "shift": chance.choice([2, -3])}
        else:
            kind, sizes = "Tile", [size.div_ceil(number), number]
        outputs = [graph.add("Linear", size) for size in sizes]
        graph.add_edge(kind, inputs, outputs, **options)
        live += outputs
    offset = graph.add("User", 1 << 40)
    graph.add_edge("Flatten", live, offset)
    return Mapping(graph, axes, offset)


def emitted_cases():
    """Mappings, each with values for its symbols."""
    chance = random.Random(3)
    for layout in tensorbits.LAYOUTS:
        is_3d = layout in ("ncdhw", "ndhwc", "dhwcn", "ndc1hwc0", "fractal_z_3d")
        names = "ABCDE" if is_3d else "ABCD"
        for _ in range(3):
            sizes = [chance.randint(1, 3), chance.randint(1, 40), 2 * chance.randint(1, 70)]
            sizes += [chance.randint(1, 20), 2]
            yield Mapping.named(layout, list(names)), dict(zip(names, sizes, strict=False))
    for _ in range(150):
        yield random_mapping(chance), {"M": chance.randint(1, 70), "N": chance.randint(1, 70)}


def sample(mapping, sizes):
    """Some indexes, the last among them, and the offsets that the bound graph gives there."""
    bound = mapping.bind(**sizes)
    generator = np.random.default_rng(0)
    indexes = [np.append(generator.integers(dim, size=50), dim - 1) for dim in bound.dims]
    return indexes, bound(*indexes)


def test_emitted_python_gives_the_graphs_offsets():
    for mapping, sizes in emitted_cases():
        names = {}
        exec(mapping.emit("python"), names)
        indexes, expected = sample(mapping, sizes)
        assert (names["offset"](*sizes.values(), *indexes) == expected).all(), mapping.formula
        last = [int(index[-1]) for index in indexes]
        assert names["offset"](*sizes.values(), *last) == expected[-1]


@pytest.mark.skipif(not shutil.which("cc") or sys.platform == "win32", reason="needs cc")
def test_emitted_c_gives_the_graphs_offsets(tmp_path):
    cases = list(emitted_cases())
    source = ""
    for number, (mapping, sizes) in enumerate(cases):
        arguments = ", ".join(f"x[{at}]" for at in range(len(sizes) + len(mapping.dims)))
        source += mapping.emit("c", f"offset{number}")
        source += (
            f"long long call{number}(long long *x) {{ return offset{number}({arguments}); }}\n"
        )
    (tmp_path / "offsets.c").write_text(source)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "offsets.c", "-o", "offsets.so"], cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "offsets.so"))
    for number, (mapping, sizes) in enumerate(cases):
        function = getattr(library, f"call{number}")
        function.restype = ctypes.c_longlong
        indexes, expected = sample(mapping, sizes)
        rows = [[*sizes.values(), *point] for point in zip(*indexes, strict=True)]
        found = [function((ctypes.c_longlong * len(row))(*row)) for row in rows]
        assert found == expected.tolist(), mapping.formula
