//! Expressions against plain arithmetic, and queries on symbols against those on numbers.

mod random;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tensorbits_graph::CoordinateEdge::*;
use tensorbits_graph::Direction::{Forward, Reverse};
use tensorbits_graph::dimension::{Lane, Linear, SubDimension, User, Workgroup};
use tensorbits_graph::*;

use crate::random::{RandomGraph, is_in_bounds, moves, points};

type Result<T = ()> = std::result::Result<T, QueryError>;

#[test]
fn ranges_undo_a_flatten_of_symbolic_sizes() -> Result {
    let [m, n, k, i, j, l] = Expr::symbols(["M", "N", "K", "i", "j", "l"])?;
    let mut graph = CoordinateGraph::new();
    let [before, after] =
        [(); 2].map(|()| [&m, &n, &k].map(|size| graph.add_node(Linear::sized(size))));
    let flat = graph.add_node(Linear::sized(&m * &n * &k));
    graph.add_edge(Flatten, &before, &[flat])?;
    graph.add_edge(Tile, &[flat], &after)?;
    graph.validate()?;
    let given = [(before[0], &i), (before[1], &j), (before[2], &l)];
    assert_eq!(graph.expressions(Forward, &given, &after)?, [i.clone(), j.clone(), l.clone()]);
    assert_eq!(graph.expressions(Forward, &given, &[flat])?[0].operations(), 4);
    assert_eq!(graph.guard(Forward, &given, &after)?, Expr::from(1));
    assert_eq!(graph.stride_expressions(Forward, &given, (before[0], 2), &[flat])?, [&n * &k * 2]);
    Ok(())
}

#[test]
fn a_flatten_undoes_a_tile() -> Result {
    let [n, i] = Expr::symbols(["N", "i"])?;
    let mut graph = CoordinateGraph::new();
    let [from, to] = [&n; 2].map(|size| graph.add_node(Linear::sized(size)));
    let parts = [n.div_ceil(96), 3.into(), 4.into(), 8.into()]
        .map(|size| graph.add_node(Linear::sized(size)));
    graph.add_edge(Tile, &[from], &parts)?;
    graph.add_edge(Flatten, &parts, &[to])?;
    assert_eq!(graph.expressions(Forward, &[(from, &i)], &[to])?, [i]);
    Ok(())
}

#[test]
fn a_ragged_load_gets_one_test_and_runs_both_ways() -> Result {
    let [m, n, block, thread, j] = Expr::symbols(["M", "N", "block", "thread", "j"])?;
    let mut graph = CoordinateGraph::new();
    let tensor = graph.add_node(User::sized(&m * &n));
    let row = graph.add_node(SubDimension::sized(&m).with_stride(&n));
    let column = graph.add_node(SubDimension::sized(&n).with_stride(1));
    let group = graph.add_node(Workgroup::sized(m.div_ceil(64)));
    let lane = graph.add_node(Lane::sized(64));
    graph.add_edge(Split, &[tensor], &[row, column])?;
    graph.add_edge(Tile, &[row], &[group, lane])?;
    graph.validate()?;

    let given = [(group, &block), (lane, &thread), (column, &j)];
    assert_eq!(
        graph.expressions(Reverse, &given, &[tensor])?[0].to_string(),
        "(block * 64 + thread) * N + j"
    );
    assert_eq!(graph.guard(Reverse, &given, &[tensor])?.to_string(), "(block * 64 + thread) < M");
    assert_eq!(graph.expressions(Forward, &[(tensor, &j)], &[row, column])?, [&j / &n, &j % &n]);
    assert_eq!(
        graph.reverse(&[(row, 1), (column, 0)], &[tensor]).unwrap_err().to_string(),
        "expected a number on dimension 2, found N; bind the graph's symbols first"
    );
    let bound = graph.bind(&[("M", 130_usize), ("N", 5)])?;
    assert_eq!(bound.node(group)?, &Workgroup::sized(3).into());
    assert_eq!(bound.forward(&[(tensor, 649_usize)], &[group, lane, column])?, [2, 1, 4]);
    Ok(())
}

#[test]
fn a_sunder_selects_by_a_symbol() -> Result {
    let [n, x, y, part] = Expr::symbols(["N", "x", "y", "part"])?;
    let mut graph = CoordinateGraph::new();
    let inputs = [n.clone(), 7.into(), 2.into()].map(|size| graph.add_node(Linear::sized(size)));
    let whole = graph.add_node(Linear::sized(&n + 7));
    graph.add_edge(Sunder, &inputs, &[whole])?;
    let at = |part: Expr| {
        graph.expressions(
            Forward,
            &[(inputs[0], x.clone()), (inputs[1], y.clone()), (inputs[2], part)],
            &[whole],
        )
    };
    assert_eq!(at(1.into())?, [&n + &y]);
    let any = at(part)?.remove(0);
    let value = |part| any.evaluate(&[("N", 40), ("x", 3), ("y", 5), ("part", part)]);
    assert_eq!((value(0)?, value(1)?), (3, 45));
    assert!(matches!(at(2.into()), Err(QueryError::SelectorRange { found: 2, .. })));
    Ok(())
}

#[test]
fn functions_share_what_they_use_twice() -> Result {
    let [row, t0] = Expr::symbols(["row", "t0"])?;
    let offset = &row * 64 + &t0;
    let swizzled = &offset ^ (&offset / 3 % 8);
    assert_eq!(
        swizzled.emit(Language::Python, "at", &["row", "t0"])?,
        "def at(row, t0):\n    t1 = row * 64 + t0\n    return t1 ^ ((t1 // 3) & 7)\n"
    );
    let source = swizzled.emit(Language::C, "at", &["row", "t0", "N"])?;
    let body = "{\n    (void)N;\n    const unsigned long long t1 = row * 64 + t0;\n    return t1 ^ ((t1 / 3) & 7);\n}\n";
    assert!(source.ends_with(body), "{source}");
    Ok(())
}

#[test]
fn names_that_would_not_compile_are_refused() -> Result {
    for name in ["", "2x", "a b", "x); abort(", "é", "#0"] {
        assert_eq!(Expr::symbol(name), Err(ExprError::Name { found: name.into() }));
    }
    let x = Expr::symbol("x")?;
    let message = |language, name, parameters: &[&str]| {
        x.emit(language, name, parameters).unwrap_err().to_string()
    };
    for (found, expected) in [
        (message(Language::C, "f()", &["x"]), "ASCII letters"),
        (message(Language::C, "f", &["x", "int"]), r#"C does not reserve, found "int""#),
        (message(Language::C, "f", &["x", "__y"]), "does not reserve"),
        (message(Language::Python, "lambda", &["x"]), "Python does not reserve"),
        (message(Language::Python, "f", &["x", "x"]), r#"found "x" twice"#),
        (message(Language::Python, "f", &["y"]), "for the symbol x"),
    ] {
        assert!(found.contains(expected), "{found}");
    }
    Ok(())
}

#[test]
fn invalid_expressions_spread_and_are_reported() -> Result {
    let x = Expr::symbol("x")?;
    assert_eq!(((&x / 0 + 1) * Expr::from(0)).checked(), Err(ExprError::Divisor));
    assert_eq!((&x * u64::MAX * 2 - &x).checked(), Err(ExprError::Overflow));
    assert_eq!((Expr::from(7) % &x).evaluate(&[("x", 0)]), Err(ExprError::Divisor));
    assert_eq!((&x - 3).evaluate(&[("x", 1)]), Err(ExprError::Negative { found: -2 }));
    // Each step doubles the parts, or adds a level.
    let doubled = (0..1000).fold(x.clone(), |value, _| &value ^ (&value / 8 % 8));
    let nested = (0..1000).fold(x.clone(), |value, _| (value * 2 + 1) / 7);
    assert_eq!([doubled.checked(), nested.checked()], [const { Err(ExprError::TooComplex) }; 2]);

    let mut graph = CoordinateGraph::new();
    graph.add_node(Linear::sized(&x - 3));
    assert_eq!(graph.bind(&[("x", 1)]).err(), Some(ExprError::Negative { found: -2 }.into()));
    Ok(())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn simplifying_keeps_the_value(
        steps in prop::collection::vec((0..8_u8, 0..64_usize, 0..64_usize), 1..14),
        values in [1..40_u64, 1..40, 0..400],
    ) {
        let bindings = [("a", values[0]), ("b", values[1]), ("c", values[2])];
        let symbols = bindings.map(|(name, value)| (Expr::symbol(name).unwrap(), value));
        let mut known = Vec::from_iter(symbols.into_iter().chain([2, 3, 4, 8, 12].map(|n| (n.into(), n))));
        for (operator, left, right) in steps {
            let (a, x) = known[known.len() - 1 - left % 3 * (left % known.len() / 2)].clone();
            let (b, y) = known[right % known.len()].clone();
            known.push(match operator {
                1 if x >= y => (a - b, x - y),
                2 if x < 1 << 12 && y < 1 << 12 => (a * b, x * y),
                3 if y > 0 => (a / b, x / y),
                4 if y > 0 => (a % b, x % y),
                5 => (a ^ b, x ^ y),
                6 if y > 0 => (a.div_ceil(b), x.div_ceil(y)),
                7 => (a.less_than(b), (x < y).into()),
                _ => (a + b, x + y),
            });
        }
        for (expr, value) in known {
            prop_assert_eq!(expr.evaluate(&bindings), Ok(value), "{}", expr);
        }
    }

    #[test]
    fn formulas_and_guards_agree_with_the_bound_graph(
        moves in moves(),
        sizes in [1..12_u64, 1..12],
        is_reverse: bool,
        seed in 0..1000_usize,
    ) {
        let RandomGraph { graph, starts, ends } = RandomGraph::new(&moves);
        let mut values = vec![("M", sizes[0]), ("N", sizes[1])];
        let bound = graph.bind(&values)?;
        let can_reverse = graph.expressions(Reverse, &Vec::from_iter(ends.iter().map(|&tag| (tag, 0))), &starts)
            .err().is_none_or(|error| !matches!(error, QueryError::Undefined { .. }));
        let (direction, from, to) = match is_reverse && can_reverse {
            true => (Reverse, &ends[..], &starts[..]),
            false => (Forward, &starts[..], &ends[..]),
        };
        let names: Vec<_> = (0..from.len()).map(|axis| format!("i{axis}")).collect();
        let given: Vec<_> = from.iter().zip(&names).map(|(&tag, name)| (tag, Expr::symbol(name).unwrap())).collect();
        let shape: Vec<_> = from.iter().map(|&tag| bound.node(tag).unwrap().size().unwrap()).collect();
        prop_assume!(shape.iter().product::<u64>() < 20_000);
        let points = points(&shape);
        // Simplifying knows more of a graph with constant sizes, so both are tried.
        for graph in [&graph, &bound] {
            let formulas = graph.expressions(direction, &given, to)?;
            let guard = graph.guard(direction, &given, to)?;
            let steps = graph.stride_expressions(direction, &given, (from[0], 1), to);
            let mut query = bound.compile(direction, from, to)?;
            for point in points.iter().rev().step_by(1 + points.len() / 8 + seed % 3) {
                values.truncate(2);
                values.extend(names.iter().map(String::as_str).zip(point.iter().copied()));
                let evaluated = |all: &[Expr]| all.iter().map(|it| it.evaluate(&values).unwrap()).collect::<Vec<_>>();
                prop_assert_eq!(guard.evaluate(&values)? == 1, is_in_bounds(&bound, direction, from, point), "{}", guard);
                // Out of bounds, a Join in reverse may put the excess into another digit.
                let is_defined = direction == Forward || guard.evaluate(&values)? == 1;
                if is_defined && let Ok(expected) = query.indexes(point) {
                    prop_assert_eq!(evaluated(&formulas), expected, "{:?} at {:?}", formulas, point);
                    prop_assert_eq!(steps.as_deref().ok().map(evaluated), query.strides(point, (from[0], 1)).ok().map(Vec::from));
                }
            }
        }
    }
}
