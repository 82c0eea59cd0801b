//! The files that belong to a model besides its config and weights. The list is closed, since a
//! folder that a model was trained in also holds keys, logs and data.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use glob::{MatchOptions, Pattern};
use percent_encoding::percent_decode_str;
use regex_lite::Regex;
use serde_json::Value;

use crate::file::OpenFile;
use crate::folder::visible_names;
use crate::index::normalize;
use crate::json::{CONFIG, JsonObject};

/// The file that says how tensorbits made a model.
pub const RECORD: &str = "tensorbits.json";
/// Code, cards and lists of modules that are longer are not searched for the files that they name.
const TEXT_LIMIT: u64 = 10_000_000;

/// What a file is to its model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It is for people, such as the card. One that is already at the destination stays.
    Document,
    /// Loaders read it. It goes along, and is replaced or removed with its model.
    Loaded,
    /// It says how the weights are stored. It never goes along, and is removed with its model.
    Storage,
}

/// Shell patterns, separated by spaces.
const NAMES: [(Role, &str); 3] = [
    (
        Role::Document,
        "[Rr][Ee][Aa][Dd][Mm][Ee].md README README[._-][a-zA-Z][a-zA-Z].md modelcard.json \
         LICEN[CS]E LICEN[CS]E.md LICEN[CS]E.txt LICEN[CS]E.pdf LICEN[CS]E.rst LICEN[CS]E-* \
         LICEN[CS]E.MODEL LICEN[CS]E_MODEL* MODEL[_-]LICEN[CS]E* [Ll]icen[cs]e [Ll]icen[cs]e.md \
         [Ll]icen[cs]e.txt COPYING COPYING.txt COPYING.md NOTICE NOTICE.txt NOTICE.md Notice \
         USE_POLICY.md USAGE_POLICY \
         configuration_*.py modeling_*.py tokenization_*.py processing_*.py image_processing_*.py \
         video_processing_*.py feature_extraction_*.py",
    ),
    (
        Role::Loaded,
        "generation_config.json preprocessor_config.json processor_config.json \
         video_preprocessor_config.json audio_tokenizer_config.json chat_template.jinja \
         chat_template.json tokenizer.json tokenizer.[0-9]*.json tokenizer_config.json \
         tokenizer.model tokenizer.model.v[0-9]* tekken.json *.tiktoken tiktoken.model \
         special_tokens_map.json added_tokens.json vocab.json vocab.txt vocab-src.json \
         vocab-tgt.json target_vocab.json entity_vocab.json merges.txt bpe.codes dict.txt \
         spiece.model sentencepiece.model sentencepiece.bpe.model spm.model spm_char.model \
         source.spm target.spm prophetnet.tokenizer normalizer.json emoji.json byte_maps.json \
         word_shape.json word_pronunciation.json alphabet.json spk_dict.pt modules.json \
         config_sentence_transformers.json sentence_*_config.json router_config.json \
         cnn_config.json lstm_config.json wordembedding_config.json whitespacetokenizer_config.json",
    ),
    (
        Role::Storage,
        "hf_quant_config.json quantize_config.json quant_config.json quantization_config.json \
         tensorbits.json",
    ),
];
/// Folders that loaders look into, each with the patterns of the files that they take there.
const FOLDERS: [(&str, &str); 3] = [
    ("additional_chat_templates", "*.jinja"),
    ("custom_generate", "generate.py requirements.txt"),
    ("language_model", "attrs.json unigrams.txt *gram*.bin *.arpa"),
];

fn regex(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A picture as Markdown or HTML names it.
static PICTURE: LazyLock<Regex> = LazyLock::new(|| {
    let start = r#"(?:\]\(\s*<?|\]:[ \t]*<?|src(?:set)?\s*=\s*["']?|thumbnail:\s*["']?|url:\s*)"#;
    regex(&format!(r#"(?i){start}([^"'<>()\n]+?\.(?:avif|gif|jpe?g|png|svg|webp))"#))
});
/// What follows the dot of a relative import, and the names that it imports.
static IMPORT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^[ \t]*from[ \t]+\.([\w.]*)[ \t]+import[ \t]*(\([^)]*|[^\n#]*)"));
/// A tokenizer's own name for its vocabulary.
static VOCABULARY: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"["'](?:vocab|merges|tokenizer)_file["']\s*:\s*["']([\w.-]+)["']"#));

/// The files of the model in `root`, by their paths in it. Some that are named may not exist.
pub(crate) fn model_files(root: &Path) -> BTreeMap<PathBuf, Role> {
    let mut search = Search { root, files: BTreeMap::new(), unread: Vec::new() };
    search.add_folder(Path::new(""));
    while let Some(file) = search.unread.pop() {
        search.follow(&file);
    }
    search.files.remove(Path::new(CONFIG));
    search.files
}

struct Search<'a> {
    root: &'a Path,
    files: BTreeMap<PathBuf, Role>,
    /// Files that may name others.
    unread: Vec<PathBuf>,
}

impl Search<'_> {
    /// Adds `name`, unless it is missing or could leave `folder`.
    fn add(&mut self, folder: &Path, name: &str, role: Role) {
        let Some(file) = normalize(name).map(|name| folder.join(name)) else { return };
        let exists = self.root.join(&file).symlink_metadata().is_ok_and(|found| !found.is_dir());
        if exists && self.files.get(&file).is_none_or(|&known| known < role) {
            self.files.insert(file.clone(), role);
            self.unread.push(file);
        }
    }

    fn add_matching(&mut self, folder: &Path, patterns: &str, role: Role) {
        let patterns: Vec<_> = patterns.split(' ').flat_map(Pattern::new).collect();
        for name in visible_names(&self.root.join(folder)).unwrap_or_default() {
            if patterns.iter().any(|pattern| pattern.matches_with(&name, MatchOptions::new())) {
                self.add(folder, &name, role);
            }
        }
    }

    fn add_folder(&mut self, folder: &Path) {
        self.add(folder, CONFIG, Role::Loaded);
        for (role, patterns) in NAMES {
            // A module of a model is copied whole, with its own way of storing weights.
            let is_module = !folder.as_os_str().is_empty();
            self.add_matching(
                folder,
                patterns,
                if is_module { role.min(Role::Loaded) } else { role },
            );
        }
        for (inner, patterns) in FOLDERS {
            self.add_matching(&folder.join(inner), patterns, Role::Loaded);
        }
    }

    /// Adds a folder that sentence-transformers loads a module from.
    fn add_module(&mut self, above: &Path, name: &str) {
        let Some(folder) = normalize(name).map(|name| above.join(name)) else { return };
        // A link can make a module its own part.
        if folder.components().count() > 4 {
            return;
        }
        self.add_folder(&folder);
        let safetensors = "model.safetensors model-*-of-*.safetensors model.safetensors.index.json";
        let has = |name| self.root.join(&folder).join(name).exists();
        let has_safetensors = has("model.safetensors") || has("model.safetensors.index.json");
        let weights = if has_safetensors { safetensors } else { "pytorch_model.bin" };
        self.add_matching(&folder, weights, Role::Loaded);
    }

    /// Adds a Python module, whose name has dots between its parts.
    fn add_code(&mut self, folder: &Path, module: &str, role: Role) {
        let path = module.replace('.', "/");
        self.add(folder, &format!("{path}.py"), role);
        self.add(folder, &format!("{path}/__init__.py"), role);
    }

    /// Adds the module of a class that a config names, such as `modeling_x.Model`.
    fn add_classes(&mut self, folder: &Path, classes: &Value) {
        match classes {
            Value::String(class) => {
                let module = class.rsplit_once('.').map_or("", |(module, _)| module);
                self.add_code(folder, module.rsplit("--").next().unwrap_or(module), Role::Loaded);
            }
            Value::Array(list) => list.iter().for_each(|inner| self.add_classes(folder, inner)),
            Value::Object(map) => map.values().for_each(|inner| self.add_classes(folder, inner)),
            _ => {}
        }
    }

    /// Adds the files that `file` names. One that cannot be read names none.
    fn follow(&mut self, file: &Path) {
        let folder = file.parent().unwrap_or(file);
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let role = self.files[file];
        let path = self.root.join(file);
        let text = || OpenFile::open(&path).and_then(|f| f.text(TEXT_LIMIT)).unwrap_or_default();
        if name == "modules.json" {
            for module in serde_json::from_str::<Vec<Value>>(&text()).unwrap_or_default() {
                self.add_module(folder, module["path"].as_str().unwrap_or_default());
                self.add_classes(folder, &module["type"]);
            }
        } else if name.ends_with("config.json") {
            let config = JsonObject::read(&path).unwrap_or_default();
            for key in ["auto_map", "custom_pipelines"] {
                self.add_classes(folder, &config.get(key).unwrap_or_default());
            }
            // A router's modules.
            let modules = config.get::<BTreeMap<String, String>>("types").unwrap_or_default();
            modules.keys().for_each(|module| self.add_module(folder, module));
        } else if name.ends_with(".py") {
            let code = text();
            for found in IMPORT.captures_iter(&code) {
                let module = found[1].trim_start_matches('.');
                let levels_up = found[1].len() - module.len();
                let Some(package) = folder.ancestors().nth(levels_up) else { continue };
                self.add_code(package, module, role);
                let imported = found[2].trim_start_matches('(').split(',');
                for inner in imported.filter_map(|item| item.split_whitespace().next()) {
                    self.add_code(
                        package,
                        format!("{module}.{inner}").trim_start_matches('.'),
                        role,
                    );
                }
            }
            VOCABULARY.captures_iter(&code).for_each(|found| self.add(folder, &found[1], role));
        } else if name.to_lowercase().starts_with("readme") {
            for found in PICTURE.captures_iter(&text()) {
                // A card often names its own pictures by their address on the hub.
                let picture = found[1].rsplit("/resolve/main/").next().unwrap_or_default();
                self.add(folder, &percent_decode_str(picture).decode_utf8_lossy(), Role::Document);
            }
        }
    }
}
