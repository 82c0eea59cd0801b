//! What the table says of one model.

use std::cmp::Reverse;
use std::sync::LazyLock;

use tensorbits_container::JsonObject;

use super::family::{DOWN, Experts, Family, GATE_UP, Stacking, UP};
use super::table::{Table, Trials};
use crate::config::{Config, TEXT_CONFIG};
use crate::engine::name::{Engine, Verdict};
use crate::names::{
    experts_of, fold_numbers, layer_of, module_of, number_like, split_leaf, usual_fusion,
};

static UNKNOWN: LazyLock<Family> = LazyLock::new(Family::default);

#[derive(Debug)]
pub(crate) struct Architecture<'t> {
    pub(crate) model_type: String,
    /// Whether the table has the model's type, or that of its language model.
    pub(crate) is_known: bool,
    pub(crate) family: &'t Family,
    roots: Vec<&'t str>,
    /// Parts of names that mark linear layers which are never quantised.
    pub(crate) ignore: Vec<&'t str>,
    pub(crate) tied_head: bool,
    layers: Option<usize>,
    /// For each engine, the trials of the model's type and of its language model's, if it differs.
    trials: Vec<(Engine, Option<&'t Trials>)>,
}

/// A module's name, cut after its root.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rooted<'n> {
    pub(crate) root: &'n str,
    pub(crate) rest: &'n str,
}

/// A stack of routed experts.
#[derive(Debug, Clone)]
pub(crate) struct Stack<'t> {
    /// The module under which its experts are numbered once they are apart.
    pub(crate) module: String,
    /// The layers that each expert has in it.
    pub(crate) layers: &'t [String],
    pub(crate) is_down: bool,
}

/// Where one expert's matrix lies in a plain model that has its experts in stacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StackPlace {
    pub(crate) name: String,
    pub(crate) expert: usize,
    pub(crate) part: usize,
    pub(crate) parts: usize,
    pub(crate) stacking: Stacking,
}

impl<'t> Architecture<'t> {
    pub(crate) fn of(config: &JsonObject, table: &'t Table) -> Self {
        let model_type = config.model_type().unwrap_or_default();
        let whole = table.family(&model_type);
        let tried_text = table.text_types.get(&model_type);
        // A multimodal type may hold another language model than the one that it was tried with.
        let text_type = config.get::<JsonObject>(TEXT_CONFIG).and_then(|text| text.model_type());
        let other_text = text_type.filter(|text| tried_text.map_or(whole.is_none(), |t| t != text));
        let text = other_text.as_ref().and_then(|text| table.family(text));

        let is_multimodal = |family: &&Family| {
            family.model_types.iter().any(|name| table.text_types.contains_key(name))
        };
        let rooted: Vec<_> = match (whole, text) {
            (None, Some(_)) => table.families.iter().filter(is_multimodal).collect(),
            _ => whole.into_iter().collect(),
        };
        let mut roots: Vec<_> =
            rooted.iter().flat_map(|of| &of.roots).map(String::as_str).collect();
        roots.sort_by_key(|root| (Reverse(root.len()), *root));
        roots.dedup();

        let types = || [&model_type].into_iter().chain(&other_text);
        let trials = Engine::ALL.into_iter().flat_map(|engine| {
            types().map(move |model_type| (engine, table.trials(model_type, engine)))
        });
        // To take a head for tied only keeps it plain, so that is the guess for an unknown type.
        let tied_by_default = whole.is_none() || types().any(|name| table.tied.contains(name));
        let both = whole.into_iter().chain(text);
        Self {
            is_known: whole.or(text).is_some(),
            family: text.or(whole).unwrap_or(&UNKNOWN),
            roots,
            ignore: both.flat_map(|family| &family.ignore).map(String::as_str).collect(),
            tied_head: config.setting("tie_word_embeddings").unwrap_or(tied_by_default),
            layers: config.setting("num_hidden_layers"),
            trials: trials.collect(),
            model_type,
        }
    }

    fn cuts<'n>(&self, name: &'n str) -> impl Iterator<Item = Rooted<'n>> {
        let roots = self.roots.iter().filter(|root| name.starts_with(**root));
        roots.map(|root| name.split_at(root.len())).map(|(root, rest)| Rooted { root, rest })
    }

    /// `module` cut after the root under which the table knows it, or else after the longest.
    pub(crate) fn rooted<'n>(&self, module: &'n str) -> Rooted<'n> {
        let known = self.cuts(module).find(|cut| self.family.linear(&fold(cut)).is_some());
        known.or_else(|| self.cuts(module).next()).unwrap_or(Rooted { root: "", rest: module })
    }

    /// The table's name for a linear layer.
    pub(crate) fn linear(&self, module: &str) -> Option<&'t str> {
        self.cuts(module).find_map(|cut| self.family.linear(&fold(&cut)))
    }

    pub(crate) fn is_router(&self, module: &str) -> bool {
        self.cuts(module).any(|cut| self.family.routers.contains(&fold(&cut)))
    }

    /// Whether it belongs to a layer that only drafts tokens for speculative decoding.
    pub(crate) fn is_draft(&self, name: &str) -> bool {
        let (list, number) = split_leaf(layer_of(name));
        let is_past_the_last = self.layers.zip(number.parse().ok()).is_some_and(|(n, at)| n <= at);
        (is_past_the_last && self.rooted(list).rest == "layers")
            || name.split('.').any(|part| part == "mtp" || part == "mtp_layers")
    }

    /// The routed experts that `weight` is one matrix of.
    pub(crate) fn experts_with(&self, weight: &str) -> Option<&'t Experts> {
        let module = experts_of(weight)?;
        let layer = split_leaf(weight.strip_suffix(".weight")?).1;
        let experts = self.cuts(module).find_map(|cut| self.family.experts_named(&fold(&cut)))?;
        experts.layers.iter().any(|name| name == layer).then_some(experts)
    }

    pub(crate) fn stack(&self, tensor: &str) -> Option<Stack<'t>> {
        let experts = self.family.experts.as_ref()?;
        self.cuts(tensor).find_map(|cut| {
            let folded = fold(&cut);
            let (parent, leaf) = split_leaf(&folded);
            let usual = self.family.experts_named(parent).map(|_| leaf);
            let usual = experts.stacks.get(&folded).map(String::as_str).or(usual)?;
            Some(Stack {
                module: format!("{}{}", cut.root, number_like(&experts.module, cut.rest)),
                layers: experts.layers_in(usual)?,
                is_down: usual == DOWN,
            })
        })
    }

    /// `None` unless `weight` is one expert's matrix and plain models of this type have stacks.
    pub(crate) fn place_in_stack(&self, weight: &str) -> Option<StackPlace> {
        let experts = self.experts_with(weight)?;
        let stacking = experts.stacked?;
        let (expert, layer) = split_leaf(module_of(weight));
        let is_named = |usual: &str| experts.stacks.values().any(|name| name == usual);
        let is_joined = layer != DOWN && experts.layers.len() == 3 && !is_named(UP);
        let usual = if is_joined { GATE_UP } else { layer };
        let unusual = experts.stacks.iter().find(|(_, name)| *name == usual);
        let name = unusual.map_or(format!("{}.{usual}", experts.module), |(name, _)| name.clone());
        let Rooted { root, rest } = self.rooted(weight);
        let layers = experts.layers_in(usual)?;
        Some(StackPlace {
            name: format!("{root}{}", number_like(&name, rest)),
            expert: split_leaf(expert).1.parse().ok()?,
            part: layers.iter().position(|name| name == layer)?,
            parts: layers.len(),
            stacking,
        })
    }

    /// One name for `module` and all the layers that any loader fuses with it.
    pub(crate) fn first_sibling(&self, module: &str) -> String {
        let cut = self.rooted(module);
        let folded = fold(&cut);
        let first = self.family.first_sibling(self.family.linear(&folded).unwrap_or(&folded));
        format!("{}{}", cut.root, number_like(&first, cut.rest))
    }

    /// Every name under which a loader may look for `module` in a config. `known` is the table's.
    pub(crate) fn names_of(&self, module: &str, known: Option<&str>) -> Vec<String> {
        let cut = self.rooted(module);
        let own = fold(&cut);
        let known = known.unwrap_or(&own);
        let mut names = vec![own.clone(), known.into()];
        names.extend(self.family.aliases_of(known).map(String::from));
        names.extend(names.iter().filter_map(|name| usual_fusion(name)).collect::<Vec<_>>());
        let names: Vec<_> = names.iter().map(|name| number_like(name, cut.rest)).collect();
        let roots = [cut.root].into_iter().chain(self.roots.iter().copied());
        roots.flat_map(|root| names.iter().map(move |name| format!("{root}{name}"))).collect()
    }

    fn trials_in(&self, engine: Engine) -> impl Iterator<Item = Option<&'t Trials>> {
        self.trials.iter().filter(move |(of, _)| *of == engine).map(|(_, trials)| *trials)
    }

    pub(crate) fn verdict(&self, engine: Engine, trial: &str) -> Verdict {
        let verdicts = self.trials_in(engine).map(|trials| Some(trials?.verdict(trial)));
        verdicts.map(|found| found.unwrap_or(Verdict::Untried)).max().unwrap_or(Verdict::Untried)
    }

    /// What came of quantising the layer that the table calls `known`, if it has to stay plain.
    pub(crate) fn objection(&self, engine: Engine, trial: &str, known: &str) -> Option<Verdict> {
        self.trials_in(engine).filter_map(|trials| trials?.objection(trial, known)).max()
    }
}

fn fold(cut: &Rooted<'_>) -> String {
    fold_numbers(cut.rest)
}
