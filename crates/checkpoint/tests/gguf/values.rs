//! What is decoded and written.

use tensorbits_checkpoint::{
    CompareOptions, FindingKind, Monitor, check, compare, compare_against, inspect, quantize,
};
use tensorbits_quant::Scheme;

use crate::support::*;

const EXPERTS: &str = "blk.0.ffn_up_exps.weight";

#[test]
fn every_type_decodes_to_the_bits_of_the_gguf_package() {
    let found = Bench::new().decode(&fixture("blocks.gguf")).unwrap();
    let expected = Gguf::read(&fixture("decoded.gguf"));
    assert_eq!(expected.tensors.len(), 14);
    for (name, tensor) in &expected.tensors {
        assert!(found.tensors[name] == *tensor, "{name}");
    }
}

#[test]
fn every_target_keeps_the_keys_and_comes_near_the_values() {
    let bench = Bench::new();
    let model = Gguf::small("llama").key("general.alignment", number(64));
    let source = bench.file(&model);
    let compared = compare(&source, &CompareOptions::default()).unwrap().schemes;
    // Each target with its `general.file_type`, and the least SQNR of its bits.
    #[rustfmt::skip]
    let targets = [
        ("q8_0", 7, 44.0), ("q6_k", 18, 33.0), ("q5_k_m", 17, 27.0), ("q5_k_s", 16, 27.0),
        ("q5_0", 8, 26.0), ("q4_k_m", 15, 21.0), ("q4_k_s", 14, 21.0), ("q4_0", 2, 20.0),
        ("iq4_nl", 25, 21.0), ("iq4_xs", 30, 21.0), ("mxfp4", 38, 17.0), ("nvfp4", 39, 19.0),
    ];
    for (target, file_type, least) in targets {
        let output = bench.fresh();
        let report = quantize(&source, &output, &options(target)).unwrap().result;
        let written = Gguf::read(&output);
        assert!(model.keys.iter().all(|(name, value)| written.keys[name] == *value));
        assert_eq!(written.keys["general.file_type"], number(file_type));
        assert_eq!(
            written.keys.contains_key("general.tensor_extra.prec_a4"),
            target.ends_with("fp4")
        );
        assert_eq!(report.output_bytes, output.metadata().unwrap().len());

        let decoded = bench.decode(&output).unwrap();
        assert!(decoded.tensors.keys().eq(model.tensors.keys()));
        for (name, tensor) in &model.tensors {
            let found = sqnr_db(&tensor.values(), &decoded.tensors[name].values());
            assert!(found > least, "{name} has {found} dB in {target}");
        }
        assert_eq!(check(&output, &Monitor::default()).unwrap().findings, []);
        let measured = compare_against(&source, &output, &Monitor::default()).unwrap();
        assert!((measured.sqnr_db - report.loss.unwrap().sqnr_db).abs() < 0.01, "{target}");
        let foreseen =
            &compared.iter().find(|one| one.result.target == report.target).unwrap().result;
        assert_eq!((foreseen.loss, foreseen.output_bytes), (report.loss, report.output_bytes));
    }
}

#[test]
fn a_row_longer_than_a_piece_is_written_whole() {
    let bench = Bench::new();
    let tensor = Tensor::random(&[2, (1 << 17) + 768], 0.1);
    let source = bench.file(&Gguf::new("llama").with("blk.0.attn_q.weight", tensor.clone()));
    for target in ["q4_k_s", "nvfp4"] {
        let decoded = bench.decode(&bench.quantize(&source, &options(target)).unwrap()).unwrap();
        assert!(sqnr_db(&tensor.values(), &decoded.tensors["blk.0.attn_q.weight"].values()) > 19.0);
    }
}

#[test]
fn a_tensor_scale_is_written_only_where_it_is_applied() {
    let bench = Bench::new();
    let scales = |model: &Gguf| {
        let mut written =
            Gguf::read(&bench.quantize(&bench.file(model), &options("nvfp4")).unwrap());
        written.tensors.retain(|name, _| name.ends_with(".scale"));
        written.tensors
    };
    let in_llama = scales(&Gguf::small("llama"));
    assert!(in_llama.keys().eq(["blk.0.attn_q.scale", "blk.0.ffn_up_exps.scale"]));
    let experts = Gguf::small("llama").tensors[EXPERTS].values();
    for (scale, expert) in
        in_llama["blk.0.ffn_up_exps.scale"].values().iter().zip(experts.chunks(512))
    {
        let largest = expert.iter().fold(0.0, |largest, value| value.abs().max(largest));
        assert!((scale * 448.0 * 6.0 / largest - 1.0).abs() < 1e-6);
    }
    assert!(scales(&Gguf::small("qwen2")).is_empty());
    let with_bias = Gguf::small("llama").with("blk.0.ffn_up_exps.bias", Tensor::f32(&[3, 2], 0.0));
    assert!(scales(&with_bias).keys().eq(["blk.0.attn_q.scale"]));

    let tiny = |architecture| {
        bench.file(&Gguf::small(architecture).with(EXPERTS, Tensor::random(&[1, 2, 256], 1e-4)))
    };
    bench.quantize(&tiny("llama"), &options("nvfp4")).unwrap();
    assert_fails(bench.quantize(&tiny("qwen2"), &options("nvfp4")), EXPERTS);
}

#[test]
fn a_scale_that_llama_cpp_ignores_is_found_and_mended() {
    let bench = Bench::new();
    let scaled = bench.quantize(&bench.file(&Gguf::small("llama")), &options("nvfp4")).unwrap();
    let wrong = bench.file(&Gguf::read(&scaled).key("general.architecture", text("qwen2")));
    let [finding] = &check(&wrong, &Monitor::default()).unwrap().findings[..] else { panic!() };
    assert_eq!(
        (finding.kind, &*finding.subject),
        (FindingKind::InvalidScale, "blk.0.ffn_up_exps.scale")
    );

    let mended = bench.quantize(&wrong, &options("nvfp4")).unwrap();
    assert_eq!(check(&mended, &Monitor::default()).unwrap().findings, []);
    assert!(compare_against(&scaled, &mended, &Monitor::default()).unwrap().sqnr_db > 18.0);
}

#[test]
fn blocks_of_the_wanted_type_are_carried_over() {
    let bench = Bench::new();
    for target in ["q4_k_m", "nvfp4"] {
        let once = bench.quantize(&bench.file(&Gguf::small("llama")), &options(target)).unwrap();
        let twice = bench.quantize(&once, &options(target)).unwrap();
        assert!(bench.decode(&once).unwrap() == bench.decode(&twice).unwrap(), "{target}");
    }
}

#[test]
fn other_types_are_listed_and_named_in_a_refusal() {
    let bench = Bench::new();
    for (kind, name) in [(16, "IQ2_XXS"), (139, "type 139")] {
        let tensor = Tensor { kind, shape: vec![16, 256], bytes: vec![0; 16 * 66] };
        let source = bench.file(&Gguf::small("llama").with("blk.0.attn_k.weight", tensor));
        let listed = &inspect(&source).unwrap().tensors[0];
        assert_eq!((&*listed.dtype, &*listed.shape, listed.bytes), (name, &[16, 256][..], 16 * 66));
        assert_fails(bench.decode(&source), name);
        assert_fails(bench.quantize(&source, &options("q4_0")), name);
        assert_eq!(check(&source, &Monitor::default()).unwrap().not_checked.len(), 1);
    }
}

#[test]
fn check_finds_a_bad_scale_and_a_missing_layer() {
    let bench = Bench::new();
    let mut model =
        Gguf::read(&bench.quantize(&bench.file(&Gguf::small("llama")), &options("q8_0")).unwrap());
    model.tensors.get_mut(EXPERTS).unwrap().bytes[34..36].copy_from_slice(&[0x00, 0x7E]);
    let source = bench.file(&model.key("llama.block_count", number(2)));
    let findings = check(&source, &Monitor::default()).unwrap().findings;
    let found: Vec<_> = findings.iter().map(|finding| (finding.kind, &*finding.subject)).collect();
    assert_eq!(found, [(FindingKind::MissingLayer, "blk.1"), (FindingKind::InvalidScale, EXPERTS)]);
}

#[test]
fn options_change_the_choice_or_are_refused() {
    let bench = Bench::new();
    let model = Gguf::small("llama")
        .with("blk.0.attn_k.weight", Tensor::random(&[2, 96], 0.1))
        .with("blk.0.attn_output.weight", Tensor::random(&[2, 48], 0.1))
        .with("blk.0.ssm_conv1d.weight", Tensor::f32(&[2, 256], 0.5));
    let source = bench.file(&model);
    let mut chosen = options("q4_0");
    chosen.uses = vec![("blk.*.attn_[qk]".into(), Scheme::Q5_K)];
    chosen.skip = vec!["output".into()];
    let written = Gguf::read(&bench.quantize(&source, &chosen).unwrap());
    let kinds: Vec<_> = written.tensors.values().map(|tensor| tensor.kind).collect();
    // In the order of the names: Q5_1, the norm, F16, Q5_K, Q4_0, two that are kept, and Q4_0.
    assert_eq!(kinds, [7, F32, 1, 13, 2, F32, BF16, 2]);

    chosen.uses = vec![("*.ssm_conv1d".into(), Scheme::Q8_0)];
    assert_fails(bench.quantize(&source, &chosen), "kept by llama-quantize");
    chosen.uses = vec![("*.attn_q".into(), Scheme::INT4)];
    assert_fails(bench.quantize(&source, &chosen), "one of GGUF's schemes");
    assert_fails(bench.quantize(&source, &options("int4")), "a GGUF file takes q8_0");
    let mut for_engine = options("nvfp4");
    for_engine.engine = Some("vllm".parse().unwrap());
    assert_fails(bench.quantize(&source, &for_engine), "llama.cpp");
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/tiny-llama");
    assert_fails(bench.quantize(folder.as_ref(), &options("q4_k_m")), "needs a GGUF file");
    assert_fails(bench.quantize(folder.as_ref(), &options("nvfp4")), "convert_hf_to_gguf.py");
}
