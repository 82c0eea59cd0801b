use tensorbits_transformer::{Config, Precision, Projection, Sampling, Scores, TensorId};

use crate::tiny::{Tiny, case, tokens};

fn log_probabilities(tiny: &Tiny, sequences: &[Vec<u32>]) -> Vec<Vec<f64>> {
    let logits = tiny.logits(sequences, Precision::Exact);
    let rows = logits.chunks(tiny.config.vocabulary).map(|row| {
        let log_mass = row.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
        row.iter().map(|&logit| f64::from(logit) - log_mass).collect()
    });
    rows.collect()
}

fn compare(original: &Tiny, others: &[&Tiny], sequences: &[Vec<u32>]) -> (f64, Vec<Scores>) {
    let stream_of =
        |tiny: &Tiny| tiny.model(Precision::Exact).forward(sequences, &mut |_| Ok(())).unwrap();
    let streams: Vec<_> = others.iter().map(|tiny| stream_of(tiny)).collect();
    let others = others.iter().map(|tiny| tiny.model(Precision::Exact));
    let others: Vec<_> = others.zip(&streams).collect();
    let model = original.model(Precision::Exact);
    let result = model.compare(&stream_of(original), &others, sequences, &mut |_| Ok(())).unwrap();
    (result.perplexity, result.models)
}

#[test]
fn scores_match_their_definitions_over_several_slabs() {
    let case = case("gemma2");
    let config = Config { vocabulary: 2500, ..Config::from_json(&case["configs"][0]).unwrap() };
    let original = Tiny::new(config, &case);
    let mut other = original.clone();
    let down = other.tensors.get_mut(&TensorId::Matrix(0, Projection::Down(None))).unwrap();
    down.iter_mut().for_each(|weight| *weight = (*weight * 4.0).round() / 4.0);
    let sequences = [0, 1].map(|add| tokens(64).iter().map(|t| t * 67 + add).collect::<Vec<_>>());

    let [p, q] = [&original, &other].map(|tiny| log_probabilities(tiny, &sequences));
    let kl = |(p, q): (&Vec<f64>, &Vec<f64>)| p.iter().zip(q).map(|(p, q)| p.exp() * (p - q)).sum();
    let kls: Vec<f64> = p.iter().zip(&q).map(kl).collect();
    let kl = kls.iter().sum::<f64>() / 128.0;
    let deviations = kls.chunks(4).map(|run| (run.iter().sum::<f64>() / 4.0 - kl).powi(2));
    let error = (deviations.sum::<f64>() / 31.0 / 32.0).sqrt();
    let perplexity = |rows: &[Vec<f64>]| {
        let losses = (0..128).filter(|at| at % 64 < 63);
        let losses = losses.map(|at| -rows[at][sequences[at / 64][at % 64 + 1] as usize]);
        (losses.sum::<f64>() / 126.0).exp()
    };
    let top = |row: &Vec<f64>| (0..2500).max_by(|&a, &b| row[a].total_cmp(&row[b]));
    let agreeing = p.iter().zip(&q).filter(|(p, q)| top(p) == top(q)).count();

    let (original_perplexity, scores) = compare(&original, &[&other, &original], &sequences);
    let close = |got: f64, want: f64| assert!((got / want - 1.0).abs() < 1e-4, "{got} {want}");
    close(scores[0].kl, kl);
    close(scores[0].kl_standard_error, error);
    close(scores[0].perplexity, perplexity(&q));
    close(original_perplexity, perplexity(&p));
    assert!((1..128).contains(&agreeing));
    assert_eq!(scores[0].top_token_agreement, agreeing as f64 / 128.0);
    assert_eq!([scores[1].kl, scores[1].top_token_agreement], [0.0, 1.0]);
}

#[test]
fn a_nan_in_the_weights_shows_in_the_kl() {
    let original = Tiny::named("llama");
    for projection in [Projection::Key, Projection::Gate(None)] {
        let mut broken = original.clone();
        broken.tensors.get_mut(&TensorId::Matrix(1, projection)).unwrap()[0] = f32::NAN;
        assert!(compare(&original, &[&broken], &[tokens(9)]).1[0].kl.is_nan());
    }
}

/// A token drawn from p has a surprise whose mean is p's entropy. A cache that went wrong, or a
/// biased draw, would move the sum by many standard deviations.
#[test]
fn samples_follow_the_probabilities_of_the_whole_forward_pass() {
    for name in ["gemma3_text", "mixtral", "phi3/long"] {
        let case = case(name);
        let config = Config { vocabulary: 600, ..Config::from_json(&case["configs"][0]).unwrap() };
        let tiny = Tiny::new(config, &case);
        let sampling = Sampling { sequences: 70, length: 80, prefix: vec![2], seed: 5 };
        let sample = |sampling| tiny.model(Precision::Fast).sample(&sampling, &mut |_| Ok(()));
        let text = sample(sampling.clone()).unwrap();
        assert!(text.iter().all(|tokens| tokens.len() == 80 && tokens[0] == 2));
        assert_ne!(text[0], text[64]);
        assert_ne!(sample(Sampling { seed: 6, sequences: 1, ..sampling }).unwrap()[0], text[0]);

        let mut excess = 0.0;
        let mut variance = 0.0;
        for (tokens, rows) in text.iter().zip(log_probabilities(&tiny, &text).chunks(80)) {
            for (&token, row) in tokens[2..].iter().zip(&rows[1..]) {
                let moment = |power| row.iter().map(|p| p.exp() * p.powi(power)).sum::<f64>();
                excess += row[token as usize] - moment(1);
                variance += moment(2) - moment(1).powi(2);
            }
        }
        assert!(excess.abs() < 4.0 * variance.sqrt(), "{name}: {excess} {variance}");
    }
}
