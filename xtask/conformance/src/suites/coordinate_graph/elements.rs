//! The names in the vectors, as the graph's types.

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use tensorbits::graph::{
    Affine, Comparison, ComputeIndexRole, Condition, ConnectionSpec, ControlTag, CoordinateEdge,
    CoordinateTag, Dimension, DimensionKind, KernelGraph, LookupError, NaryArgument, Piecewise,
    dimension,
};

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Element {
    Node(Node),
    Edge(Edge),
}

/// A node's `dim` and `name` bear on no step.
#[derive(Deserialize)]
pub(super) struct Node {
    pub(super) id: String,
    node: String,
    size: Option<u64>,
    stride: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct Edge {
    pub(super) id: String,
    edge: String,
    #[serde(rename = "in")]
    pub(super) inputs: Vec<String>,
    #[serde(rename = "out")]
    pub(super) outputs: Vec<String>,
    #[serde(flatten)]
    parameters: Parameters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    left: u64,
    bits: u32,
    base: u32,
    shift: i32,
    #[serde(rename = "if")]
    condition: Test,
    then: Piece,
    #[serde(rename = "else")]
    otherwise: Piece,
}

#[derive(Default, Deserialize)]
struct Test {
    operand: usize,
    cmp: String,
    value: u64,
}

#[derive(Default, Deserialize)]
struct Piece {
    strides: Vec<u64>,
    #[serde(default)]
    init: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Spec {
    arg: Option<String>,
    compute: Option<String>,
    index: u32,
    #[serde(rename = "type")]
    kind: Option<String>,
    sub: u32,
}

macro_rules! by_kind {
    ($($kind:ident)*) => {
        impl Node {
            pub(super) fn dimension(&self) -> Result<Dimension> {
                let Self { size, stride, .. } = *self;
                Ok(match kind(&self.node)? {
                    $(DimensionKind::$kind => dimension::$kind { size, stride, ..Default::default() }.into(),)*
                })
            }
        }

        pub(super) fn get_dimension(
            kernel: &KernelGraph,
            kind: DimensionKind,
            control: ControlTag,
            spec: ConnectionSpec,
        ) -> Result<CoordinateTag, LookupError> {
            match kind {
                $(DimensionKind::$kind => Ok(kernel.get_dimension::<dimension::$kind>(control, spec)?.0),)*
            }
        }
    };
}

by_kind! {
    User SubDimension Linear Adhoc Workgroup Workitem Wavefront Lane VGPR VGPRBlockNumber
    VGPRBlockIndex LDS ForLoop Unroll MacroTile MacroTileNumber MacroTileIndex WaveTile
    WaveTileNumber WaveTileIndex JammedWaveTileNumber ThreadTile ThreadTileNumber ThreadTileIndex
    ElementNumber
}

pub(super) fn kind(name: &str) -> Result<DimensionKind> {
    named(name, DimensionKind::ALL)
}

fn named<T: Copy + ToString>(name: &str, choices: &[T]) -> Result<T> {
    let found = choices.iter().copied().find(|choice| choice.to_string() == name);
    found.with_context(|| format!("expected a known name, found {name:?}"))
}

impl Edge {
    pub(super) fn kind(&self) -> Result<CoordinateEdge> {
        use CoordinateEdge::*;
        let Parameters { left, bits, base, shift, .. } = self.parameters;
        if self.edge == "PiecewiseAffineJoin" {
            return Ok(self.parameters.piecewise()?.into());
        }
        let with_numbers = [Pad { left }, Swizzle { bits, base, shift }];
        let mut kinds = CoordinateEdge::PLAIN.iter().cloned().chain(with_numbers);
        let found = kinds.find(|kind| kind.name() == self.edge);
        found.with_context(|| format!("expected a kind of edge, found {:?}", self.edge))
    }
}

impl Parameters {
    fn piecewise(&self) -> Result<Piecewise> {
        let Test { operand, value, ref cmp } = self.condition;
        let comparison = match &**cmp {
            "eq" => Comparison::Equal,
            "le" => Comparison::LessOrEqual,
            other => bail!("expected eq or le, found {other:?}"),
        };
        let [then, otherwise] = [&self.then, &self.otherwise]
            .map(|piece| Affine { strides: piece.strides.clone(), constant: piece.init });
        Ok(Piecewise { condition: Condition { operand, comparison, value }, then, otherwise })
    }
}

impl Spec {
    pub(super) fn parse(&self) -> Result<ConnectionSpec> {
        use ComputeIndexRole::*;
        let argument = |name: &str| {
            use NaryArgument::*;
            if name == "None" {
                Ok(None)
            } else {
                named(name, &[Dest, Lhs, Rhs, LhsScale, RhsScale])
            }
        };
        Ok(match (&self.kind, &self.arg, &self.compute) {
            (Some(name), Some(arg), _) => {
                ConnectionSpec::TypeAndArgument(kind(name)?, argument(arg)?)
            }
            (Some(name), ..) => ConnectionSpec::TypeAndSubDimension(kind(name)?, self.sub),
            (_, Some(arg), _) => ConnectionSpec::Argument(argument(arg)?),
            (.., Some(role)) => {
                let role = named(role, &[Target, Increment, Base, Offset, Stride, Buffer])?;
                ConnectionSpec::ComputeIndex(role, self.index)
            }
            _ => ConnectionSpec::Empty,
        })
    }
}
