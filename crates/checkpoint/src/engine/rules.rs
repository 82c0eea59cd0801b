//! An engine is data: no other file names one or works round one.

/// What a loader does with quantised layers.
#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) name: &'static str,
    /// It drops the tensor scale of a routed expert, so only a scale of 1 loads right.
    pub(crate) drops_expert_tensor_scale: bool,
    /// It multiplies 8-bit experts by their scales with no thought of blocks.
    pub(crate) ignores_8_bit_expert_blocks: bool,
    /// It unpacks the experts of every layer or of none, even those in `ignore`, unless their group
    /// is an FP8 one, for which it lets weights without scales through.
    pub(crate) unpacks_all_experts: bool,
    /// Unless the config says otherwise it decodes in the first call, and always to bf16.
    pub(crate) decodes_late: bool,
}

/// As seen in version 5.27.
pub(crate) const TRANSFORMERS: Engine = Engine {
    name: "transformers",
    drops_expert_tensor_scale: true,
    ignores_8_bit_expert_blocks: true,
    unpacks_all_experts: true,
    decodes_late: true,
};
