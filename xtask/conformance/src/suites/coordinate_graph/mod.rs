//! Graphs, and steps that query or edit them.

mod elements;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use tensorbits::graph::{
    ControlTag, CoordinateTag, Direction, KernelGraph, LookupError, QueryError,
};

use self::elements::{Element, Spec};
use crate::Recorder;

#[derive(Deserialize)]
struct Vectors {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    class: String,
    elements: Vec<Element>,
    steps: Vec<Step>,
}

/// Each `op` uses a few of the fields. One with neither `expect` nor `error` is an edit.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Step {
    op: String,
    dir: String,
    given: BTreeMap<String, u64>,
    from: Vec<String>,
    want: Vec<String>,
    along: String,
    by: u64,
    over: Vec<(String, u64)>,
    of: String,
    to: String,
    control: u32,
    kind: String,
    spec: Spec,
    expect: Value,
    error: Option<String>,
}

#[derive(Default)]
struct Subject {
    kernel: KernelGraph,
    /// The element with tag k is the k-th.
    ids: Vec<String>,
}

pub(super) fn run(text: &str, _exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
    // Class `quirk` records defects of rocRoller that are corrected here.
    let cases = serde_json::from_str::<Vectors>(text)?.cases;
    for case in cases.iter().filter(|case| case.class != "quirk") {
        let mut subject = Subject::new(&case.elements).context(case.name.clone())?;
        for (number, step) in case.steps.iter().enumerate() {
            let found = subject.run(step).map_err(|error| error_name(&error));
            let expected = step.error.clone().map_or(Ok(step.expect.clone()), Err);
            recorder.equal(
                format_args!("{}, step {number}, {}", case.name, step.op),
                found,
                expected,
            );
        }
    }
    Ok(())
}

/// What the vectors call an error.
fn error_name(error: &anyhow::Error) -> String {
    use QueryError::*;
    let name = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(NoPath { .. }), _) => "no_path",
        (Some(Undefined { .. }), _) => "undefined_transform",
        (Some(MissingSize { .. } | MissingStride { .. }), _) => "missing_field",
        (Some(SelectorRange { .. }), _) => "selector_range",
        (Some(StrideUnsupported { .. }), _) => "stride_unsupported",
        (Some(Padding { .. }), _) => "padding",
        (_, Some(LookupError::NotConnected { .. })) => "not_connected",
        (_, Some(LookupError::Dangling { .. })) => "dangling",
        (_, Some(LookupError::NotADimension { .. })) => "not_a_dimension",
        (_, Some(LookupError::WrongKind { .. })) => "wrong_kind",
        _ => return error.to_string(),
    };
    name.into()
}

impl Subject {
    fn new(elements: &[Element]) -> Result<Self> {
        let mut subject = Self::default();
        for element in elements {
            let id = match element {
                Element::Node(node) => {
                    subject.kernel.coordinates.add_node(node.dimension()?);
                    &node.id
                }
                Element::Edge(edge) => {
                    let (inputs, outputs) =
                        (subject.tags(&edge.inputs)?, subject.tags(&edge.outputs)?);
                    subject.kernel.coordinates.add_edge(edge.kind()?, &inputs, &outputs)?;
                    &edge.id
                }
            };
            subject.ids.push(id.clone());
        }
        Ok(subject)
    }

    fn run(&mut self, step: &Step) -> Result<Value> {
        let direction = if step.dir == "reverse" { Direction::Reverse } else { Direction::Forward };
        let (from, want, given) =
            (self.tags(&step.from)?, self.tags(&step.want)?, self.given(step)?);
        let (of, to, spec) = (self.tag(&step.of), self.tag(&step.to), step.spec.parse()?);
        let control = ControlTag::new(step.control).context("expected a control above 0");
        let KernelGraph { coordinates: graph, mapper, .. } = &self.kernel;
        Ok(match &*step.op {
            "index" => json!(graph.indexes(direction, &given, &want)?),
            "stride" => {
                json!(graph.strides(direction, &given, (self.tag(&step.along)?, step.by), &want)?)
            }
            "sweep" => self.sweep(step, direction)?,
            "has_path" => json!(graph.has_path(direction, &from, &want)?),
            "path" => self.ids(graph.path(&from, &want, direction, |_| true)?),
            "roots" => self.ids(graph.roots()),
            "leaves" => self.ids(graph.leaves()),
            "topological" => self.ids(graph.topological_order(direction)?),
            "neighbours" => self.ids(graph.neighbours(of?, direction)?),
            "depth_first" => self.ids(graph.depth_first(of?, direction)?),
            "breadth_first" => self.ids(graph.breadth_first(of?, direction)?),
            "get" => json!(mapper.get(control?, spec).map(|tag| self.id(tag))),
            "get_dimension" => {
                let kind = elements::kind(&step.kind)?;
                json!(self.id(elements::get_dimension(&self.kernel, kind, control?, spec)?))
            }
            "controls_of" => {
                let mut controls: Vec<_> =
                    mapper.connections_to(of?).map(|c| c.control.number()).collect();
                controls.dedup();
                json!(controls)
            }
            edit => {
                let KernelGraph { coordinates: graph, mapper, .. } = &mut self.kernel;
                match edit {
                    "delete" => _ = graph.delete(of?)?,
                    "connect" => _ = mapper.connect(control?, to?, spec),
                    "disconnect" => _ = mapper.disconnect(control?, spec),
                    "purge" => mapper.purge(control?),
                    "purge_to" => mapper.purge_to(of?),
                    _ => bail!("expected a known op, found {edit:?}"),
                }
                Value::Null
            }
        })
    }

    /// Hashes the answers at every point of a grid, the last axis fastest, leaving out padding.
    fn sweep(&self, step: &Step, direction: Direction) -> Result<Value> {
        let swept = self.tags(step.over.iter().map(|(id, _)| id))?;
        let (mut tags, mut indexes): (Vec<_>, Vec<_>) = self.given(step)?.into_iter().unzip();
        indexes.resize(tags.len() + swept.len(), 0);
        tags.extend(swept);
        let mut query =
            self.kernel.coordinates.compile(direction, &tags, &self.tags(&step.want)?)?;
        let (mut points, mut hash) = (0, 0);
        for mut number in 0..step.over.iter().map(|(_, count)| count).product::<u64>() {
            for (index, (_, count)) in indexes.iter_mut().rev().zip(step.over.iter().rev()) {
                (number, *index) = (number / count, number % count);
            }
            let values = match query.indexes(&indexes) {
                Err(QueryError::Padding { .. }) => continue,
                result => result?,
            };
            hash = values
                .iter()
                .fold(hash, |hash, value| (hash * 1_000_003 + value + 1) % 2_147_483_647);
            points += 1;
        }
        Ok(json!({ "points": points, "hash": hash }))
    }

    fn given(&self, step: &Step) -> Result<Vec<(CoordinateTag, u64)>> {
        step.given.iter().map(|(id, &index)| Ok((self.tag(id)?, index))).collect()
    }

    fn tag(&self, id: &str) -> Result<CoordinateTag> {
        let number = self.ids.iter().position(|known| known == id).map(|at| at as u32 + 1);
        number.and_then(CoordinateTag::new).with_context(|| format!("expected an id, found {id:?}"))
    }

    fn tags<'a>(&self, ids: impl IntoIterator<Item = &'a String>) -> Result<Vec<CoordinateTag>> {
        ids.into_iter().map(|id| self.tag(id)).collect()
    }

    fn id(&self, tag: CoordinateTag) -> &str {
        &self.ids[tag.number() as usize - 1]
    }

    fn ids(&self, tags: impl IntoIterator<Item = CoordinateTag>) -> Value {
        tags.into_iter().map(|tag| self.id(tag)).collect()
    }
}
