//! Every layout, in both directions and at every width.

use tensorbits::layout::{Conversion, Layout, Plan};

use crate::Sweep;

/// Logical dims: the tuned ones, then ragged, narrow, small and large ones.
fn dims(layout: Layout) -> [&'static [i64]; 5] {
    use Layout::*;
    match (layout, layout.logical()) {
        (Hwcn | FractalZ, _) => [
            &[64, 64, 4, 4],
            &[109, 67, 3, 3],
            &[64, 3, 7, 7],
            &[11, 11, 3, 3],
            &[2047, 1801, 3, 3],
        ],
        (Dhwcn | FractalZ3d, _) => [
            &[64, 64, 1, 4, 4],
            &[37, 67, 3, 3, 3],
            &[64, 3, 3, 7, 7],
            &[6, 7, 3, 3, 3],
            &[1023, 1201, 3, 3, 3],
        ],
        (_, Nchw) => [
            &[1, 64, 32, 32],
            &[1, 67, 31, 33],
            &[1, 3, 147, 149],
            &[2, 21, 5, 5],
            &[33, 251, 63, 65],
        ],
        (_, Ncdhw) => [
            &[1, 64, 4, 16, 16],
            &[1, 67, 3, 17, 19],
            &[1, 3, 7, 55, 57],
            &[1, 21, 2, 5, 5],
            &[8, 251, 15, 33, 33],
        ],
        (AmdScalesGfx950GateUp | AmdWeights16x16GateUp, _) => {
            [&[256, 256], &[254, 257], &[2000, 33], &[30, 33], &[4098, 8191]]
        }
        _ => [&[256, 256], &[255, 257], &[2000, 33], &[31, 33], &[4099, 8191]],
    }
}

fn plan(layout: Layout, is_back: bool, dims: &[i64], bits: u32) -> Plan {
    let c0 = layout.has_c0().then(|| layout.default_c0(bits).unwrap_or(1 << (256 / bits).ilog2()));
    let conversion = Conversion::new(layout.logical(), layout).c0(c0);
    let [plain, stored] = conversion.mappings(dims, bits).unwrap();
    if is_back { Plan::new(&stored, &plain, bits) } else { Plan::new(&plain, &stored, bits) }
        .unwrap()
}

fn runs(plan: Plan) -> impl FnMut() {
    let (source, mut target) = (vec![1; plan.source_len()], vec![0; plan.target_len()]);
    move || plan.run(&source, &mut target).unwrap()
}

pub(crate) fn sweep(sweep: &mut Sweep) {
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    for &layout in Layout::ALL.iter().filter(|layout| layout.logical() != **layout) {
        for (way, bits) in
            ["to", "from"].into_iter().flat_map(|way| [4, 6, 8, 16, 32, 64].map(|bits| (way, bits)))
        {
            let plan = |dims| plan(layout, way == "from", dims, bits);
            let [tuned, others @ .., large] = dims(layout);
            let case = |sweep: &mut Sweep, dims, threads| {
                let plan = plan(dims);
                // Padding is written like any value.
                let values = plan.target_len() * 8 / bits as usize;
                sweep.case(&format!("{dims:?}{threads}"), values, || runs(plan));
            };
            one_thread.install(|| {
                sweep.tuned(&format!("layout {way} {layout}, {bits} bits"), runs(plan(tuned)));
                others.into_iter().chain([large]).for_each(|dims| case(sweep, dims, ""));
            });
            case(sweep, large, ", all threads");
        }
    }
}
