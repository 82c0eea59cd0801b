use tensorbits_transformer::{Model, Precision, Rotated, Rotations, TensorId, Weights};

use crate::tiny::{Tiny, cases, sqnr_db, tokens};

const MOST: Rotations = Rotations { residual: 32, values: 32 };

fn rows_of(
    weights: &impl Weights,
    id: TensorId,
    rows: std::ops::Range<usize>,
    width: usize,
) -> Vec<f32> {
    let mut values = vec![0.0; rows.len() * width];
    assert!(weights.read(id, rows, values.as_mut_slice().into()).is_ok());
    values
}

#[test]
fn rotated_weights_compute_the_same_logits() {
    let mut tinies: Vec<_> =
        cases().iter().map(|case| Tiny::named(case["name"].as_str().unwrap())).collect();
    let mut untied = Tiny::named("llama/biases");
    untied.config.tied_head = false;
    tinies.push(untied);
    for tiny in tinies {
        let rotated = Rotated::new(&tiny.config, &tiny, MOST);
        let model = Model { weights: &rotated, ..tiny.model(Precision::Exact) };
        let got = model.logits(&model.forward(&[tokens(20)], &mut |_| Ok(())).unwrap()).unwrap();
        assert!(sqnr_db(&got, &tiny.logits(&[tokens(20)], Precision::Exact)) > 100.0);

        for id in tiny.config.tensors() {
            let [rows, width] = tiny.config.dims(id);
            let whole = rows_of(&rotated, id, 0..rows, width);
            assert_eq!(rotated.changes(id), whole != tiny.tensors[&id], "{id:?}");
            let by_row = (0..rows).flat_map(|row| rows_of(&rotated, id, row..row + 1, width));
            assert!(by_row.eq(whole), "{id:?}");
        }
    }
}

#[test]
fn the_residual_stream_is_rotated_only_where_that_folds() {
    for (name, residual) in [("llama", 8), ("mixtral", 8), ("llama/biases", 1), ("olmo2", 1)] {
        let tiny = Tiny::named(name);
        let applied = Rotated::new(&tiny.config, &tiny, MOST).rotations();
        assert_eq!(applied, Rotations { residual, values: 4 });
    }
}
