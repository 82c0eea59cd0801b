//! The forward pass against transformers 5.27.1, and its other calls against plain loops.

mod config;
mod gguf;
mod rotations;
mod scoring;
mod stages;
mod tiny;

use tensorbits_transformer::{Config, Precision, Projection, Sampling, TensorId};
use tiny::{Tiny, cases, sqnr_db, tokens};

fn kept_positions(logits: &[f32]) -> Vec<f32> {
    logits.chunks(40).skip(5).step_by(6).flatten().copied().collect()
}

#[test]
fn logits_match_transformers_in_every_architecture() {
    let expected = include_bytes!("fixtures/logits.bin").as_chunks().0;
    let expected: Vec<_> = expected.iter().copied().map(f32::from_le_bytes).collect();
    let cases = cases();
    for architecture in Config::architectures() {
        assert!(cases.iter().any(|case| case["name"] == architecture), "{architecture}");
    }
    for (case, expected) in cases.iter().zip(expected.chunks(expected.len() / cases.len())) {
        // The config as it was written, and as transformers saves it.
        for json in case["configs"].as_array().unwrap() {
            let tiny = Tiny::new(Config::from_json(json).unwrap(), case);
            let [exact, fast] = [Precision::Exact, Precision::Fast].map(|precision| {
                sqnr_db(&kept_positions(&tiny.logits(&[tokens(90)], precision)), expected)
            });
            println!("{}: {exact:.0} dB, and {fast:.0} dB when fast", case["name"]);
            assert!(exact > 80.0 && fast > 25.0, "{}", case["name"]);
        }
    }
}

#[test]
fn sequences_do_not_affect_each_other() {
    let sequences = [tokens(3), tokens(301), vec![], vec![7], tokens(4000), tokens(64)];
    for name in ["mistral", "mixtral"] {
        let tiny = Tiny::named(name);
        let alone =
            sequences.iter().map(|one| tiny.logits(std::slice::from_ref(one), Precision::Fast));
        assert!(tiny.logits(&sequences, Precision::Fast) == alone.collect::<Vec<_>>().concat());
    }
}

#[test]
fn results_do_not_depend_on_the_threads() {
    let tiny = Tiny::named("qwen3_moe/mixed");
    let sampling = Sampling { sequences: 5, length: 70, prefix: vec![], seed: 1 };
    let on = |threads, precision| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            let text = tiny.model(precision).sample(&sampling, &mut |_| Ok(())).unwrap();
            (tiny.logits(&text, precision), text)
        })
    };
    for precision in [Precision::Fast, Precision::Exact] {
        assert!(on(1, precision) == on(3, precision));
    }
}

#[test]
fn interleaved_pairs_undo_the_permutation_of_a_gguf() {
    let plain = Tiny::named("llama");
    let mut permuted = plain.clone();
    permuted.config.layers.iter_mut().for_each(|layer| layer.rope.interleaved = true);
    for (id, values) in &mut permuted.tensors {
        if let TensorId::Matrix(_, Projection::Query | Projection::Key) = id {
            for (row, out) in values.chunks_mut(72).enumerate() {
                let source = row / 12 * 12 + row % 2 * 6 + row % 12 / 2;
                out.copy_from_slice(&plain.tensors[id][source * 72..][..72]);
            }
        }
    }
    let [got, want] = [permuted, plain].map(|tiny| tiny.logits(&[tokens(50)], Precision::Exact));
    assert!(sqnr_db(&got, &want) > 100.0);
}
