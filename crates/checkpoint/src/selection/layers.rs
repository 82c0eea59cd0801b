//! Sorts a model's matrices into units, which are quantised alike or kept together.

use std::collections::HashMap;

use tensorbits_minifloat::FloatType;
use tensorbits_quant::Scheme;

use super::patterns::Choice;
use super::reason::KeepReason;
use crate::architecture::family::Stacking;
use crate::architecture::model::{Architecture, Stack};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::names::{experts_of, fold_numbers, module_of};
use crate::plain::source::{Source, Weight};
use crate::stream::cut::as_matrix;

/// Linear layers that a loader fuses into one, or all the routed experts of a layer.
#[derive(Debug)]
pub(crate) struct Unit<'a> {
    /// The module that holds them, if they are routed experts.
    pub(crate) experts: Option<String>,
    pub(crate) members: Vec<Member<'a>>,
    /// The scheme that a `use` pattern gives it.
    pub(crate) scheme: Option<&'a Scheme>,
    pub(crate) is_draft: bool,
}

/// A float tensor of two or more axes.
#[derive(Debug)]
pub(crate) struct Member<'a> {
    pub(crate) weight: &'a Weight<'a>,
    /// Its name in the table of architectures.
    pub(crate) known: Option<&'a str>,
    /// The rows and columns of its matrix, or of each matrix if it is a stack.
    pub(crate) sides: [usize; 2],
    pub(crate) stack: Option<Box<(Stack<'a>, Stacking)>>,
    /// Why it is kept in any scheme.
    pub(crate) kept: Option<KeepReason>,
    /// Why it would be kept, had no `include` pattern chosen it.
    pub(crate) vouched: Option<KeepReason>,
}

impl Unit<'_> {
    pub(crate) fn is_kept(&self) -> bool {
        self.members.iter().any(|member| member.kept.is_some())
    }

    pub(crate) fn is_shared_expert(&self) -> bool {
        self.members.iter().any(|member| member.known.is_some_and(|name| name.contains(".shared_")))
    }

    pub(crate) fn values(&self) -> usize {
        self.members.iter().map(|member| member.weight.len()).sum()
    }
}

#[derive(Debug)]
pub(crate) struct Layers<'a> {
    pub(crate) source: &'a Source<'a>,
    pub(crate) architecture: Architecture<'a>,
    pub(crate) units: Vec<Unit<'a>>,
    /// Whether the output is a bare file, which no engine loads and which takes every matrix.
    pub(crate) is_bare: bool,
    /// The type in which the model runs.
    pub(crate) float_type: FloatType,
    /// Whether the file has other names for its layers than the models that were tried.
    pub(crate) is_renamed: bool,
}

impl<'a> Layers<'a> {
    pub(crate) fn new(
        source: &'a Source<'a>,
        architecture: Architecture<'a>,
        is_bare: bool,
        choice: &'a Choice,
    ) -> Result<Self> {
        let float_type = source.model.config.stated_type().unwrap_or(FloatType::F32);
        let mut layers = Self {
            source,
            architecture,
            units: Vec::new(),
            is_bare,
            float_type,
            is_renamed: false,
        };
        let mut by_name = HashMap::new();
        let is_matrix =
            |weight: &&Weight<'_>| weight.float_type.is_some() && weight.shape.len() > 1;
        for weight in source.weights.iter().filter(is_matrix) {
            let (member, experts) = layers.member(weight, choice);
            let module = module_of(&weight.name);
            let name = experts.clone().unwrap_or_else(|| layers.architecture.first_sibling(module));
            let at = *by_name.entry((name, experts.is_some())).or_insert(layers.units.len());
            if at == layers.units.len() {
                let is_draft = layers.architecture.is_draft(module);
                layers.units.push(Unit {
                    experts,
                    members: Vec::with_capacity(1),
                    scheme: None,
                    is_draft,
                });
            }
            let unit = &mut layers.units[at];
            match (choice.scheme_for(&weight.name), unit.scheme) {
                (Some((pattern, scheme)), Some(other)) if scheme != other => {
                    let (own, first) = (&weight.name, &unit.members[0].weight.name);
                    let problem = format!(
                        "gives `{own}` {scheme}, but it is loaded as one with `{first}`, in {other}"
                    );
                    return Err(Error::UnmatchedPattern {
                        option: "use",
                        pattern: pattern.into(),
                        problem,
                    });
                }
                (found, other) => unit.scheme = found.map(|(_, scheme)| scheme).or(other),
            }
            unit.members.push(member);
        }
        layers.units.shrink_to_fit();
        layers.units.iter_mut().for_each(orient_stacks);
        Ok(layers)
    }

    /// The member, and the module that holds it if it is one routed expert's matrix or a stack.
    fn member(&mut self, weight: &'a Weight<'a>, choice: &Choice) -> (Member<'a>, Option<String>) {
        let architecture = &self.architecture;
        let module = module_of(&weight.name);
        let is_matrix = weight.shape.len() == 2 && *module != *weight.name;
        let stack =
            (weight.shape.len() == 3 && !self.is_bare).then(|| architecture.stack(&weight.name));
        let stack = stack.flatten();
        let numbered = experts_of(&weight.name).filter(|_| is_matrix && !self.is_bare);
        let experts = stack.as_ref().map(|stack| stack.module.as_str()).or(numbered);
        let table = architecture.family.experts.as_ref();
        let known = match (&stack, numbered) {
            (Some(_), _) => table.map(|experts| experts.module.as_str()),
            (_, Some(_)) => architecture.experts_with(&weight.name).map(|of| of.module.as_str()),
            _ => architecture.linear(module).filter(|_| is_matrix),
        };
        let stacking = table.and_then(|experts| experts.stacked);
        self.is_renamed |= match (known, experts) {
            (Some(_), Some(_)) => stack.is_some() && stacking.is_none(),
            (Some(known), None) => !fold_numbers(module).ends_with(known),
            (None, _) => false,
        };

        let objection = if self.is_bare {
            (weight.shape.len() > 2).then_some(KeepReason::NotAMatrix)
        } else if known.is_some() {
            None
        } else if is_matrix {
            Some(KeepReason::by_name(module, architecture))
        } else {
            Some(KeepReason::NotAMatrix)
        };
        let yields = |reason: &KeepReason| self.is_bare || reason.yields_to_include();
        let vouched = objection.filter(yields).filter(|_| choice.include.matches(&weight.name));
        let kept = if choice.skip.matches(&weight.name) {
            Some(KeepReason::Skipped)
        } else if weight.len() == 0 {
            Some(KeepReason::NotAMatrix)
        } else {
            objection.filter(|_| vouched.is_none())
        };
        let experts = experts.map(String::from);
        let stack = stack.map(|stack| Box::new((stack, stacking.unwrap_or(Stacking::Rows))));
        (Member { weight, known, sides: as_matrix(&weight.shape), stack, kept, vouched }, experts)
    }
}

/// Files of one type have their stacks either way round. Where gate and up share a stack, its sides
/// and those of the down stack tell which.
fn orient_stacks(unit: &mut Unit<'_>) {
    let sides_of = |wanted: fn(&Stack<'_>) -> bool| {
        let mut members = unit.members.iter();
        let found = members.find(|member| member.stack.as_ref().is_some_and(|of| wanted(&of.0)))?;
        Some([found.weight.shape[1], found.weight.shape[2]])
    };
    let joined = sides_of(|stack| stack.layers.len() == 2);
    let down = sides_of(|stack| stack.is_down);
    for member in &mut unit.members {
        let Some((stack, stacking)) = member.stack.as_deref_mut() else { continue };
        match (joined, down) {
            (None, Some(_)) => {}
            (Some(joined), Some([rows, columns])) if joined == [2 * columns, rows] => {
                *stacking = Stacking::Rows;
            }
            (Some(joined), Some([rows, columns])) if joined == [columns, 2 * rows] => {
                if *stacking == Stacking::Rows {
                    *stacking = Stacking::Columns;
                }
            }
            _ => member.kept = member.kept.or(Some(KeepReason::NotAMatrix)),
        }
        let (outer, inner) = (member.weight.shape[1], member.weight.shape[2]);
        let [rows, columns] =
            if *stacking == Stacking::Rows { [outer, inner] } else { [inner, outer] };
        member.sides = [rows / stack.layers.len(), columns];
    }
}
