//! Rotary position embeddings.

use std::f64::consts::TAU;

/// How queries and keys are turned by their position.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// The base of the frequencies, `rope_theta`.
    pub base: f64,
    /// How many of a head's first values are turned. It is even.
    pub width: usize,
    /// Whether neighbours form the pairs, as in a Llama GGUF. Otherwise value i pairs with value
    /// i + `width` / 2.
    pub interleaved: bool,
    /// How the frequencies are changed for long contexts.
    pub scaling: RopeScaling,
    /// A factor on the turned values.
    pub magnitude: f64,
}

/// A change to the frequencies of a [`Rope`]. A context is a number of tokens.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the fields are named as in transformers")]
pub enum RopeScaling {
    /// None.
    None,
    /// All are divided by the factor.
    Linear { factor: f64 },
    /// The base grows for sequences that are longer than the context.
    Dynamic { factor: f64, context: usize },
    /// Pairs that turn fewer than `low_freq_factor` times in the context are slowed by the factor,
    /// and those that turn more than `high_freq_factor` times are kept.
    Llama3 { factor: f64, low_freq_factor: f64, high_freq_factor: f64, context: usize },
    /// The same with `beta_slow` and `beta_fast` turns, and a blend that is linear in the pair's
    /// number.
    Yarn { factor: f64, beta_slow: f64, beta_fast: f64, truncate: bool, context: usize },
    /// Each has its own divisor: a short one for sequences that fit the context, else a long one.
    Divisors { short: Vec<f64>, long: Vec<f64>, context: usize },
}

impl Rope {
    /// The angle by which `pair` turns from one token to the next, in a sequence of `length`.
    fn frequency(&self, pair: usize, length: usize) -> f64 {
        let width = self.width as f64;
        let of_base = |base: f64| base.powf(-2.0 * pair as f64 / width);
        let plain = of_base(self.base);
        let blend = |factor: f64, slowed: f64| {
            let slowed = slowed.clamp(0.0, 1.0);
            plain * (1.0 - slowed + slowed / factor)
        };
        match self.scaling {
            RopeScaling::None => plain,
            RopeScaling::Linear { factor } => plain / factor,
            RopeScaling::Dynamic { factor, context } => {
                let stretch = factor * length.max(context) as f64 / context as f64 - (factor - 1.0);
                of_base(self.base * stretch.powf(width / (width - 2.0)))
            }
            RopeScaling::Llama3 { factor, low_freq_factor, high_freq_factor, context } => {
                let turns = context as f64 * plain / TAU;
                blend(factor, (high_freq_factor - turns) / (high_freq_factor - low_freq_factor))
            }
            RopeScaling::Yarn { factor, beta_slow, beta_fast, truncate, context } => {
                let pair_that_turns =
                    |turns: f64| width / 2.0 * (context as f64 / (turns * TAU)).log(self.base);
                let mut low = pair_that_turns(beta_fast);
                let mut high = pair_that_turns(beta_slow);
                if truncate {
                    low = low.floor();
                    high = high.ceil();
                }
                let low = low.max(0.0);
                let span = high.min(width - 1.0) - low;
                blend(factor, (pair as f64 - low) / if span == 0.0 { 0.001 } else { span })
            }
            RopeScaling::Divisors { ref short, ref long, context } => {
                plain / if length > context { long[pair] } else { short[pair] }
            }
        }
    }
}

/// The rotation at one position of a sequence. Moving on multiplies it by one step's rotation in
/// f64, which is far cheaper than sines and drifts by less than 10⁻⁹ in a million steps.
#[derive(Debug)]
pub(crate) struct Rotor {
    interleaved: bool,
    /// The cosine and sine of each pair's angle, times the magnitude.
    now: Vec<[f64; 2]>,
    step: Vec<[f64; 2]>,
    cosines: Vec<f32>,
    sines: Vec<f32>,
}

impl Rotor {
    /// Stands before the first position of a sequence of `length` tokens.
    pub(crate) fn new(rope: &Rope, length: usize) -> Self {
        let pairs = rope.width / 2;
        let angles = (0..pairs).map(|pair| rope.frequency(pair, length));
        Self {
            interleaved: rope.interleaved,
            now: vec![[rope.magnitude, 0.0]; pairs],
            step: angles.map(|angle| [angle.cos(), angle.sin()]).collect(),
            cosines: vec![0.0; pairs],
            sines: vec![0.0; pairs],
        }
    }

    /// Moves to the next position and turns each head of `head_size` values by it.
    pub(crate) fn turn_next(&mut self, heads: &mut [f32], head_size: usize) {
        let narrow = self.cosines.iter_mut().zip(&mut self.sines);
        for ((now, step), (cosine, sine)) in self.now.iter_mut().zip(&self.step).zip(narrow) {
            *cosine = now[0] as f32;
            *sine = now[1] as f32;
            *now = [now[0] * step[0] - now[1] * step[1], now[1] * step[0] + now[0] * step[1]];
        }
        let turn = |a: &mut f32, b: &mut f32, (cosine, sine): (&f32, &f32)| {
            [*a, *b] = [*a * cosine - *b * sine, *b * cosine + *a * sine];
        };
        for head in heads.chunks_exact_mut(head_size) {
            let angles = self.cosines.iter().zip(&self.sines);
            if self.interleaved {
                let pairs = head.as_chunks_mut().0.iter_mut();
                pairs.zip(angles).for_each(|([a, b], angle)| turn(a, b, angle));
            } else {
                let (firsts, seconds) = head.split_at_mut(self.cosines.len());
                let pairs = firsts.iter_mut().zip(seconds);
                pairs.zip(angles).for_each(|((a, b), angle)| turn(a, b, angle));
            }
        }
    }
}
