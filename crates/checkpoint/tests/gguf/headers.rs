//! Damaged headers, and those past a limit.

use std::fs::File;

use tensorbits_checkpoint::inspect;

use crate::support::*;

#[test]
fn each_fault_is_named() {
    let bench = Bench::new();
    let refuses = |bytes: &[u8], words| assert_fails(inspect(bench.bytes(bytes)), words);
    let sound = Gguf::new("llama").with("w", Tensor::f32(&[2, 32], 1.0)).to_bytes();
    let patched =
        |at: usize, bytes: &[u8]| [&sound[..at], bytes, &sound[at + bytes.len()..]].concat();
    let tensor = 24 + (8 + 20) + 4 + (8 + 5) + (8 + 1);
    refuses(b"<html>", "not a GGUF file but an HTML");
    refuses(&patched(4, &[1]), "version 1");
    refuses(&patched(4, &[0, 0, 0, 3]), "big-endian");
    refuses(&patched(8, &[0xFF; 8]), "tensors, over the limit of 65536");
    refuses(&patched(16, &[1, 0, 1]), "65537 keys, over the limit");
    refuses(&patched(24, &[1, 4]), "name of 1025 bytes");
    refuses(&patched(32, &[0xFF]), "not UTF-8");
    refuses(&patched(52, &[13]), "type 13, and the types are 0 to 12, in the key `general.arch");
    refuses(&patched(56, &[0xFF; 8]), "is truncated");
    refuses(&patched(tensor, &[5]), "5 axes, over the limit of 4, in the tensor `w`");
    refuses(&patched(tensor + 4, &[0xFF; 8]), "overflows");
    refuses(&patched(tensor + 20, &[12]), "Q4_K needs a multiple of 256");
    refuses(&patched(tensor + 24, &[32]), "starts at byte 32");
    (1..sound.len())
        .step_by(7)
        .for_each(|len| refuses(&sound[..len], if len < 4 { "not a GGUF" } else { "truncated" }));

    let with = |name, value| Gguf::new("llama").key(name, value).to_bytes();
    refuses(&with("general.alignment", number(48)), "power of two");
    refuses(&with("general.alignment", number(0)), "power of two");
    refuses(
        &with("deep", (0..5).fold(number(1), |inner, _| array(&[inner]))),
        "deeper than the limit",
    );
    let mut twice = with("general.architecturf", text("llama"));
    twice[24 + 45 + 8 + 19] = b'e';
    refuses(&twice, "twice");
}

#[test]
fn a_huge_array_is_refused_unread() {
    let claim = [&8_u32.to_le_bytes()[..], &(1_u64 << 24).to_le_bytes()].concat();
    let bench = Bench::new();
    let path = bench.file(&Gguf::new("llama").key("tokens", (9, claim)));
    File::options().write(true).open(&path).unwrap().set_len(1 << 28).unwrap();
    assert_fails(inspect(&path), "header over the limit of 67108864 bytes, in the key `tokens`");
}
