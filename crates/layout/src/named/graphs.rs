//! The graph of each named layout.

use super::{Builder, Layout};

pub(super) fn build(layout: Layout, graph: &mut Builder, c0: u64) {
    use Layout::*;
    match layout {
        Nd => graph.store_each(&graph.all_axes()),
        Nchw | Nhwc | Hwcn | Ncdhw | Ndhwc | Dhwcn => {
            let axes = graph.all_axes();
            layout.stored_axes().for_each(|axis| graph.store(&[axes[axis]]));
        }
        Nc1hwc0 => {
            let [n, c, h, w] = graph.axes();
            let [c1, c0] = graph.tile(c, &[c0]);
            graph.store_each(&[n, c1, h, w, c0]);
        }
        Ndc1hwc0 => {
            let [n, c, d, h, w] = graph.axes();
            let [c1, c0] = graph.tile(c, &[c0]);
            graph.store_each(&[n, d, c1, h, w, c0]);
        }
        FractalZ => {
            let [n, c, h, w] = graph.axes();
            let ([n1, n0], [c1, c0]) = (graph.tile(n, &[16]), graph.tile(c, &[c0]));
            graph.store(&[c1, h, w]);
            graph.store_each(&[n1, n0, c0]);
        }
        FractalZ3d => {
            let [n, c, d, h, w] = graph.axes();
            let ([n1, n0], [c1, c0]) = (graph.tile(n, &[16]), graph.tile(c, &[c0]));
            graph.store(&[d, c1, h, w]);
            graph.store_each(&[n1, n0, c0]);
        }
        FractalNz | FractalNzC0x2 | FractalNzC0x4 | FractalNzC0x8 | FractalNzC0x16
        | FractalNzC0x32 => {
            let [n, c] = graph.matrix();
            let ([n1, n0], [c1, c0]) = (graph.tile(n, &[16]), graph.tile(c, &[c0]));
            graph.store_each(&[c1, n1, n0, c0]);
        }
        NvidiaScales128x4 => {
            let [r, c] = graph.matrix();
            let ([r128, r32, r1], [c4, c1]) = (graph.tile(r, &[4, 32]), graph.tile(c, &[4]));
            graph.store(&[r128, c4, r1, r32, c1]);
        }
        AmdScalesGfx950 => {
            let [r, c] = graph.stacked_matrix();
            let r = graph.pad(r, 256);
            let ([r32, r16, r1], [c8, c4, c1]) = (graph.tile(r, &[2, 16]), graph.tile(c, &[2, 4]));
            graph.store_shaped(&[r32, c8, c1, r1, c4, r16], &[&[r], &[c8, c4, c1]]);
        }
        AmdWeights16x16 => {
            let [r, c] = graph.matrix();
            let ([r16, r1], [c1, c0]) = (graph.tile(r, &[16]), graph.tile(c, &[c0]));
            graph.store_shaped(&[r16, c1, r1, c0], &[&[r16, r1], &[c1, c0]]);
        }
        AmdScalesGfx950GateUp => {
            let [r, c] = graph.matrix();
            let [half, r] = graph.halves(r);
            let ([r16, r1], [c8, c4, c1]) = (graph.tile(r, &[16]), graph.tile(c, &[2, 4]));
            graph.store_shaped(&[r16, c8, c1, r1, c4, half], &[&[half, r16, r1], &[c8, c4, c1]]);
        }
        AmdWeights16x16GateUp => {
            let [r, c] = graph.matrix();
            let [half, r] = graph.halves(r);
            let ([r16, r1], [c1, c0]) = (graph.tile(r, &[16]), graph.tile(c, &[c0]));
            graph.store_shaped(&[r16, half, c1, r1, c0], &[&[half, r16, r1], &[c1, c0]]);
        }
        AmdScalesGfx1250 | AmdScalesGfx1250Nvfp4 => {
            let [r, c] = graph.matrix();
            let width = if layout == AmdScalesGfx1250 { 4 } else { 8 };
            let ([r32, r1], [c1, c0]) = (graph.tile(r, &[32]), graph.tile(c, &[width]));
            graph.store_shaped(&[r32, c1, r1, c0], &[&[r32, r1], &[c1, c0]]);
        }
        Swizzle32B | Swizzle64B | Swizzle128B => {
            // Bits 7 and up of a byte address are XORed into bits 4 and up, which number the parts.
            let bits = layout.swizzled_parts().expect("these layouts are swizzled").ilog2();
            graph.swizzle(bits, c0.ilog2() - bits, 3);
            let [r, c] = graph.matrix();
            let (r, [c1, c0]) = (graph.pad(r, 8), graph.tile(c, &[c0]));
            graph.store_each(&[c1, r, c0]);
        }
    }
}
