//! Expressions as text, and as functions in C and Python.

use std::fmt::{self, Write};
use std::str::FromStr;

use super::Expr;
use super::code::{Code, Node, NodeId, Sign};
use crate::ExprError;

/// A language that an [`Expr`] can be written in. It parses from `c` and `python`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// C99, which also compiles as C++, CUDA and HIP. It needs no header, and computes in 64 bits.
    C,
    /// Python with operators only, so that it also works on NumPy's arrays and under `triton.jit`.
    Python,
}

const C_TYPE: &str = "unsigned long long";
const C_PREFIX: &str =
    "#if defined(__CUDACC__) || defined(__HIPCC__)\n__host__ __device__\n#endif\nstatic inline";

/// The keywords of C and C++, the variables of CUDA and HIP, and the compilers' own macros.
const C_WORDS: &str = "alignas alignof and and_eq asm auto bitand bitor blockDim blockIdx bool \
    break case catch char char16_t char32_t char8_t class co_await co_return co_yield compl concept \
    const const_cast consteval constexpr constinit continue decltype default delete do double \
    dynamic_cast else enum explicit export extern false float for friend goto gridDim if inline int \
    linux long mutable namespace new noexcept not not_eq NULL nullptr operator or or_eq private \
    protected public register reinterpret_cast requires restrict return short signed sizeof static \
    static_assert static_cast struct switch template this thread_local threadIdx throw true try \
    typedef typeid typename typeof union unix unsigned using virtual void volatile warpSize wchar_t \
    while xor xor_eq";
const PYTHON_WORDS: &str = "False None True __debug__ and as assert async await break class \
    continue def del elif else except finally for from global if import in is lambda nonlocal not \
    or pass raise return try while with yield";

impl Language {
    fn reserves(self, name: &str) -> bool {
        match (self, name.as_bytes()) {
            (Self::C, [b'_', b'_' | b'A'..=b'Z', ..]) => true,
            (Self::C, _) => C_WORDS.split(' ').any(|word| word == name),
            (Self::Python, _) => PYTHON_WORDS.split(' ').any(|word| word == name),
        }
    }
}

impl FromStr for Language {
    type Err = ExprError;

    fn from_str(text: &str) -> Result<Self, ExprError> {
        match &*text.to_ascii_lowercase() {
            "c" | "cuda" | "hip" => Ok(Self::C),
            "python" | "triton" => Ok(Self::Python),
            _ => Err(ExprError::Language { found: text.into() }),
        }
    }
}

pub(super) fn require_identifier(name: &str) -> Result<(), ExprError> {
    let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
    match starts_well && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        true => Ok(()),
        false => Err(ExprError::Name { found: name.into() }),
    }
}

impl Expr {
    /// The source of a function called `name` that computes this expression from `parameters`.
    ///
    /// Fails if the expression is invalid or has a symbol that is no parameter, or if a name is
    /// repeated, is no identifier or is a keyword of the language.
    pub fn emit(
        &self,
        language: Language,
        name: &str,
        parameters: &[&str],
    ) -> Result<String, ExprError> {
        self.clone().checked()?;
        for &word in parameters.iter().chain([&name]) {
            require_identifier(word)?;
            if language.reserves(word) {
                return Err(ExprError::Reserved { language, found: word.into() });
            }
        }
        if let Some(at) =
            (1..parameters.len()).find(|&at| parameters[..at].contains(&parameters[at]))
        {
            return Err(ExprError::Repeated { found: parameters[at].into() });
        }
        let used = self.names();
        if let Some(&missing) = used.iter().find(|name| !parameters.contains(name)) {
            return Err(ExprError::Unbound { name: missing.into() });
        }

        let mut writer = Writer::new(self, Some(language));
        let shared = writer.name_shared_nodes(parameters);
        let result = writer.text(writer.result);
        let mut body = String::new();
        Ok(match language {
            Language::C => {
                let unused = parameters.iter().filter(|name| !used.contains(name));
                unused.for_each(|name| _ = writeln!(body, "    (void){name};"));
                shared.iter().for_each(|line| _ = writeln!(body, "    const {C_TYPE} {line};"));
                let list: Vec<_> =
                    parameters.iter().map(|name| format!("{C_TYPE} {name}")).collect();
                let list = if list.is_empty() { "void".into() } else { list.join(", ") };
                format!("{C_PREFIX} {C_TYPE} {name}({list}) {{\n{body}    return {result};\n}}\n")
            }
            Language::Python => {
                shared.iter().for_each(|line| _ = writeln!(body, "    {line}"));
                format!("def {name}({}):\n{body}    return {result}\n", parameters.join(", "))
            }
        })
    }

    /// The expression alone, on one line.
    pub fn to_code(&self, language: Language) -> Result<String, ExprError> {
        let writer = Writer::new(&self.clone().checked()?, Some(language));
        Ok(writer.text(writer.result))
    }

    /// How many arithmetic operations the function from [`emit`](Self::emit) has.
    pub fn operations(&self) -> usize {
        let nodes = Writer::new(self, None).code.nodes;
        nodes.iter().filter(|node| matches!(node, Node::Operation(..))).count()
    }
}

/// As in C, without casts. An invalid expression shows its error in angle brackets.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0, self.clone().checked()) {
            (super::Form::Constant(value), _) => value.fmt(f),
            (_, Err(error)) => write!(f, "<{error}>"),
            _ => {
                let writer = Writer::new(self, None);
                f.pad(&writer.text(writer.result))
            }
        }
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct Writer {
    code: Code,
    result: NodeId,
    /// `None` for people.
    language: Option<Language>,
    /// The variable that holds each node, if one does.
    variables: Vec<Option<String>>,
}

impl Writer {
    fn new(expr: &Expr, language: Option<Language>) -> Self {
        let mut code = Code::default();
        let result = code.add(expr);
        Self { variables: vec![None; code.nodes.len()], code, result, language }
    }

    /// Gives a variable to each operation that is used twice, and returns their assignments.
    fn name_shared_nodes(&mut self, taken: &[&str]) -> Vec<String> {
        let mut uses = vec![0; self.code.nodes.len()];
        for node in &self.code.nodes {
            if let Node::Operation(_, left, right) = *node {
                uses[left] += 1;
                uses[right] += 1;
            }
        }
        let names =
            (0..).map(|number| format!("t{number}")).filter(|name| !taken.contains(&&**name));
        let shared: Vec<_> =
            (0..uses.len()).filter(|&id| uses[id] > 1 && self.sign(id).is_some()).collect();
        let assign = |(id, name): (NodeId, String)| {
            let assignment = format!("{name} = {}", self.text(id));
            self.variables[id] = Some(name);
            assignment
        };
        shared.into_iter().zip(names).map(assign).collect()
    }

    /// The sign of a node that is written out as an operation.
    fn sign(&self, id: NodeId) -> Option<Sign> {
        match (&self.code.nodes[id], &self.variables[id]) {
            (&Node::Operation(sign, ..), None) => Some(sign),
            _ => None,
        }
    }

    fn text(&self, id: NodeId) -> String {
        use Sign::*;
        let (sign, left, right) = match (&self.code.nodes[id], &self.variables[id]) {
            (_, Some(variable)) => return variable.clone(),
            (Node::Name(name), _) => return name.to_string(),
            (&Node::Number(value), _) => {
                let is_long = self.language == Some(Language::C) && value > i32::MAX.into();
                return format!("{value}{}", if is_long { "ULL" } else { "" });
            }
            (&Node::Operation(sign, left, right), _) => (sign, left, right),
        };
        // Only the precedence of + and * is relied on. That of the rest differs between languages.
        let operand = |id: NodeId, is_left: bool| match (sign, self.sign(id), is_left) {
            (_, None, _)
            | (Plus | Minus, Some(Times), _)
            | (Plus | Minus, Some(Plus | Minus), true)
            | (Times, Some(Times), true) => self.text(id),
            _ => format!("({})", self.text(id)),
        };
        let spelling = match sign {
            Plus => "+",
            Minus => "-",
            Times => "*",
            Over if self.language == Some(Language::Python) => "//",
            Over => "/",
            Modulo => "%",
            ShiftRight => ">>",
            And => "&",
            Xor => "^",
            Less => "<",
            Equal => "==",
        };
        let text = format!("{} {spelling} {}", operand(left, true), operand(right, false));
        // A truth value becomes a number at once, since arrays of them do not add as numbers do.
        match (sign, self.language) {
            (Less | Equal, Some(Language::C)) => format!("({C_TYPE})({text})"),
            (Less | Equal, Some(Language::Python)) => format!("({text}) * 1"),
            _ => text,
        }
    }
}
