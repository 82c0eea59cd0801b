use tensorbits_quant::{FloatFormat, Quantizer, Scheme};
use tensorbits_transformer::{MatrixView, Precision, Projection, Stage, TensorId};

use crate::tiny::{Tiny, sqnr_db, tokens, values};

#[test]
fn weights_replaced_on_the_way_act_as_if_they_had_been_read() {
    for name in ["phi3", "gemma2", "mixtral"] {
        let tiny = Tiny::named(name);
        let mut changed = tiny.clone();
        let model = tiny.model(Precision::Fast);
        let mut stream = model.embed(&[tokens(20), tokens(9)]).unwrap();
        for index in 0..2 {
            let mut layer = model.layer(index).unwrap();
            let mut pass = stream.enter(&layer);
            let mut stages = Vec::new();
            while let Some(stage) = pass.stage() {
                for linear in layer.linears_mut(stage) {
                    let [rows, columns] = linear.weights().dims();
                    assert_eq!(pass.inputs().columns(), columns);
                    let new = values(&format!("{:?}", linear.id()), rows * columns);
                    linear.set_weights(MatrixView::new(&new, columns));
                    changed.tensors.insert(linear.id(), new);
                }
                stages.push(stage);
                pass.advance(&layer);
            }
            assert_eq!(stages, tiny.config.stages(index));
        }
        let want = changed.logits(&[tokens(20), tokens(9)], Precision::Fast);
        assert!(model.logits(&stream).unwrap() == want, "{name}");
    }
}

/// The residual stream after a stage, from its inputs after `round`, in plain loops.
fn check_what_stages_add(tiny: &Tiny, round: impl Fn(MatrixView<'_>) -> Vec<f32>) {
    let model = tiny.model(Precision::Exact);
    let layer = model.layer(0).unwrap();
    let mut stream = model.embed(&[tokens(30)]).unwrap();
    let mut pass = stream.enter(&layer);
    let mut checked = 0;
    while let Some(stage) = pass.stage() {
        let mut want = pass.residual().to_vec();
        if let Some(factor) = layer.residual_factor(stage) {
            let weights = &tiny.tensors[&layer.linears(stage)[0].id()];
            let columns = pass.inputs().columns();
            for (row, x) in round(pass.inputs()).chunks(columns).enumerate() {
                let routed = pass.routed().map(|routed| routed[row]);
                let (token, weight) = routed.map_or((row, 1.0), |r| (r.token, r.weight));
                for (out, w) in want[token * 72..].iter_mut().zip(weights.chunks(columns)) {
                    *out += factor * weight * x.iter().zip(w).map(|(x, w)| x * w).sum::<f32>();
                }
            }
            checked += 1;
        }
        pass.advance(&layer);
        assert!(sqnr_db(&pass.residual().to_vec(), &want) > 110.0, "{stage:?}");
    }
    assert!(checked >= 2);
}

#[test]
fn a_stage_adds_its_weights_times_the_inputs_that_it_shows() {
    for name in ["granite", "qwen3_moe"] {
        check_what_stages_add(&Tiny::named(name), |x| x.to_vec());
    }
}

#[test]
fn declared_inputs_are_rounded() {
    let mut tiny = Tiny::named("llama");
    // A static scale of 1/64, under which E2M1 has these magnitudes.
    let scheme = Scheme::FP8_TENSOR.with_element(FloatFormat::E2M1).unwrap();
    let quantizer = Quantizer::new(scheme).largest_magnitude(6.0 / 64.0);
    let grid = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0].map(|code: f32| code / 64.0);
    for projection in [Projection::Output, Projection::Down(None)] {
        tiny.quantizers.insert(TensorId::Matrix(0, projection), quantizer);
    }
    let nearest = |x: &f32| {
        let distance = |value: &f32| (value - x.abs()).abs();
        grid.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap().copysign(*x)
    };
    check_what_stages_add(&tiny, |x| x.to_vec().iter().map(nearest).collect());
}

#[test]
fn a_follower_sends_its_tokens_to_the_leaders_experts() {
    let tiny = Tiny::named("mixtral");
    let model = tiny.model(Precision::Fast);
    let layer = model.layer(0).unwrap();
    let mut first = model.embed(&[tokens(40)]).unwrap();
    let mut second = model.embed(&[vec![3; 40]]).unwrap();
    let mut leader = first.enter(&layer);
    let mut follower = second.enter(&layer);
    let mut seen = 0;
    while let Some(stage) = leader.stage() {
        if let Stage::MlpInput(_) = stage {
            let [a, b] = [&leader, &follower].map(|pass| pass.routed().unwrap());
            assert!(a.iter().map(|a| a.token).eq(b.iter().map(|b| b.token)));
            seen += follower.inputs().rows();
        }
        leader.advance(&layer);
        follower.advance_behind(&layer, &leader);
    }
    assert_eq!(seen, 2 * 40);
}
