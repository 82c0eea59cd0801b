//! The layouts that have a name, and the facts about each.

mod builder;
mod graphs;

use std::fmt;
use std::str::FromStr;

use tensorbits_graph::Expr;
use tensorbits_minifloat::same_name;
use tensorbits_shape::{Format, TensorShape};

use self::builder::Builder;
use crate::{LayoutError, Mapping, SymbolicMapping};

/// Which logical axes a layout arranges.
#[derive(Clone, Copy, PartialEq)]
enum Axes {
    /// Any number, without names.
    Any,
    /// These, by their letters.
    Named(&'static str),
    /// Any batch axes, then rows and columns.
    Matrix,
}

/// How a layout stores its axes.
#[derive(Clone, Copy, PartialEq)]
enum Storage {
    /// Whole, in the order of the layout's name.
    Plain,
    /// In blocks of fixed sizes.
    Blocks,
    /// In blocks with an innermost size of C0, by default this many bits.
    BlocksOfC0(u32),
    /// As `fractal_nz`, with this C0.
    FractalsOf(u32),
    /// In rows of C0 elements, by default this many bytes, whose 16-byte parts are swizzled.
    Swizzled(u32),
}

macro_rules! layouts {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $format:ident, $axes:expr, $storage:expr;)*) => {
        /// A layout that a maker has named. It parses in any letter case, with `-` for `_`.
        ///
        /// Below, C1 is C / C0 and N1 is N / 16, both rounded up.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Layout {
            $($(#[$doc])* $variant,)*
        }

        impl Layout {
            /// Every layout.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name, such as `fractal_nz`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Ascend's format for this layout. The other makers' layouts have none, so are `ND`.
            pub const fn format(self) -> Format {
                match self { $(Self::$variant => Format::$format,)* }
            }

            fn row(self) -> (Axes, Storage) {
                use {Axes::*, Storage::*};
                match self { $(Self::$variant => ($axes, $storage),)* }
            }
        }
    };
}

layouts! {
    /// Row-major, of any rank.
    Nd = "nd", ND, Any, Plain;
    /// `[N, C, H, W]`.
    Nchw = "nchw", NCHW, Named("nchw"), Plain;
    /// `[N, H, W, C]`.
    Nhwc = "nhwc", NHWC, Named("nchw"), Plain;
    /// `[H, W, C, N]`.
    Hwcn = "hwcn", HWCN, Named("nchw"), Plain;
    /// `[N, C, D, H, W]`.
    Ncdhw = "ncdhw", NCDHW, Named("ncdhw"), Plain;
    /// `[N, D, H, W, C]`.
    Ndhwc = "ndhwc", NDHWC, Named("ncdhw"), Plain;
    /// `[D, H, W, C, N]`.
    Dhwcn = "dhwcn", DHWCN, Named("ncdhw"), Plain;
    /// Ascend's feature maps: `[N, C1, H, W, C0]`.
    Nc1hwc0 = "nc1hwc0", NC1HWC0, Named("nchw"), BlocksOfC0(256);
    /// Ascend's 3-D feature maps: `[N, D, C1, H, W, C0]`.
    Ndc1hwc0 = "ndc1hwc0", NDC1HWC0, Named("ncdhw"), BlocksOfC0(256);
    /// Ascend's filters, in one group: `[C1·H·W, N1, 16, C0]`.
    FractalZ = "fractal_z", FRACTAL_Z, Named("nchw"), BlocksOfC0(256);
    /// Ascend's 3-D filters, in one group: `[D·C1·H·W, N1, 16, C0]`.
    FractalZ3d = "fractal_z_3d", FRACTAL_Z_3D, Named("ncdhw"), BlocksOfC0(256);
    /// Ascend's matrices of N rows and C columns: `[batch…, C1, N1, 16, C0]`.
    FractalNz = "fractal_nz", FRACTAL_NZ, Matrix, BlocksOfC0(256);
    /// `fractal_nz` with a C0 of 2.
    FractalNzC0x2 = "fractal_nz_c0_2", FRACTAL_NZ_C0_2, Matrix, FractalsOf(2);
    /// `fractal_nz` with a C0 of 4.
    FractalNzC0x4 = "fractal_nz_c0_4", FRACTAL_NZ_C0_4, Matrix, FractalsOf(4);
    /// `fractal_nz` with a C0 of 8.
    FractalNzC0x8 = "fractal_nz_c0_8", FRACTAL_NZ_C0_8, Matrix, FractalsOf(8);
    /// `fractal_nz` with a C0 of 16, as the Ascend 950 wants 4-bit weights beside 16-bit activations.
    FractalNzC0x16 = "fractal_nz_c0_16", FRACTAL_NZ_C0_16, Matrix, FractalsOf(16);
    /// `fractal_nz` with a C0 of 32, as the Ascend 950 wants 4-bit weights beside FP8 activations.
    FractalNzC0x32 = "fractal_nz_c0_32", FRACTAL_NZ_C0_32, Matrix, FractalsOf(32);
    /// NVIDIA's block scales, as torchao's `to_blocked` makes them: flat, in tiles of 128 by 4.
    NvidiaScales128x4 = "nvidia_scales_128x4", ND, Matrix, Blocks;
    /// AMD's block scales, as aiter's `shuffle_scale` makes them: the rows of a whole batch as one
    /// matrix, padded to 256 by 8.
    AmdScalesGfx950 = "amd_scales_gfx950", ND, Matrix, Blocks;
    /// AMD's weights, as aiter's `shuffle_weight` makes them, in tiles of 16 rows by C0 columns.
    AmdWeights16x16 = "amd_weights_16x16", ND, Matrix, BlocksOfC0(128);
    /// The scales of an expert's gate and up projections, which are the two halves of the rows, as
    /// aiter's `shuffle_scale` interleaves them.
    AmdScalesGfx950GateUp = "amd_scales_gfx950_gate_up", ND, Matrix, Blocks;
    /// Their weights, as aiter's `shuffle_weight` interleaves them, 16 rows of each half in turn.
    AmdWeights16x16GateUp = "amd_weights_16x16_gate_up", ND, Matrix, BlocksOfC0(128);
    /// The MX scales of AMD's gfx1250, in row-major tiles of 32 by 4.
    AmdScalesGfx1250 = "amd_scales_gfx1250", ND, Matrix, Blocks;
    /// Its NVFP4 scales, in row-major tiles of 32 by 8.
    AmdScalesGfx1250Nvfp4 = "amd_scales_gfx1250_nvfp4", ND, Matrix, Blocks;
    /// NVIDIA's 32-byte swizzle of shared memory: `[batch…, C1, R, C0]`, with R padded to 8.
    Swizzle32B = "swizzle_32b", ND, Matrix, Swizzled(32);
    /// The 64-byte one.
    Swizzle64B = "swizzle_64b", ND, Matrix, Swizzled(64);
    /// The 128-byte one.
    Swizzle128B = "swizzle_128b", ND, Matrix, Swizzled(128);
}

impl Layout {
    /// The layout of a tensor with this format, whatever its C0, if there is one.
    pub fn from_format(format: Format) -> Option<Self> {
        let layout = Self::ALL.iter().find(|layout| layout.format() == format.primary());
        // Grouped filters have another layout.
        layout.copied().filter(|_| format.sub_format() <= 1)
    }

    /// Whether this is one of Ascend's formats, the plain ones included. Those have a storage shape
    /// that everyone agrees on, where NVIDIA's and AMD's come flat or as matrices.
    pub fn is_ascend(self) -> bool {
        self.is_plain() || self.format() != Format::ND
    }

    /// Whether this layout only orders whole axes, so that its storage shape tells the dims.
    pub fn is_plain(self) -> bool {
        self.row().1 == Storage::Plain
    }

    /// The plain layout in whose order [`mapping`](Self::mapping) takes dims: `nchw`, `ncdhw` or
    /// `nd`.
    pub fn logical(self) -> Self {
        match self.row().0 {
            Axes::Named("nchw") => Self::Nchw,
            Axes::Named(_) => Self::Ncdhw,
            Axes::Any | Axes::Matrix => Self::Nd,
        }
    }

    /// Whether this layout has a C0, the number of elements in its innermost block.
    pub fn has_c0(self) -> bool {
        matches!(self.row().1, Storage::BlocksOfC0(_) | Storage::Swizzled(_))
    }

    /// The C0 that the layout's name gives.
    pub(crate) fn fixed_c0(self) -> Option<u32> {
        if let Storage::FractalsOf(c0) = self.row().1 { Some(c0) } else { None }
    }

    /// The 16-byte parts in a row of a swizzled layout.
    fn swizzled_parts(self) -> Option<u32> {
        if let Storage::Swizzled(bytes) = self.row().1 { Some(bytes / 16) } else { None }
    }

    /// The C0 for elements of `bits` bits, where there is one that all chips agree on.
    ///
    /// That is 32 bytes of 4-, 8- or 16-bit elements for Ascend, 16 bytes for AMD's weights, and
    /// the bytes in a swizzle's name. The Ascend 950 takes this C0 for 4-bit weights only beside
    /// 4-bit activations.
    pub fn default_c0(self, bits: u32) -> Option<u32> {
        match (self.row().1, bits) {
            (Storage::BlocksOfC0(_), 32 | 64) if self.is_ascend() => None,
            (Storage::BlocksOfC0(block), 4 | 8 | 16 | 32 | 64) => Some(block / bits),
            (Storage::Swizzled(bytes), 4 | 8 | 16 | 32 | 64) => Some(8 * bytes / bits),
            _ => None,
        }
    }

    /// The bits that an element most often has: 8 in NVIDIA's and AMD's scales and weights, and
    /// otherwise 16.
    pub fn usual_bits(self) -> u32 {
        if self.is_ascend() || self.swizzled_parts().is_some() { 16 } else { 8 }
    }

    /// The bits of the padding: 0x7F, which is 1, in AMD's 8-bit MX scales, and otherwise zero.
    pub fn default_fill(self, bits: u32) -> u64 {
        use Layout::*;
        match (self, bits) {
            (AmdScalesGfx950 | AmdScalesGfx950GateUp | AmdScalesGfx1250, 8) => 0x7F,
            _ => 0,
        }
    }

    /// The graph of this layout for a tensor of `dims`, in the order of [`logical`](Self::logical).
    ///
    /// A matrix layout takes any batch dims before its rows and columns, and reads a vector as one
    /// row. `c0` must be given exactly if the layout [has one](Self::has_c0).
    pub fn mapping(
        self,
        dims: impl Into<TensorShape>,
        c0: Option<u32>,
    ) -> Result<Mapping, LayoutError> {
        let dims = dims.into();
        dims.try_num_elements()?;
        self.build(dims.dim_sizes().iter().map(|&dim| dim.into()), c0)?.into_mapping()
    }

    /// As [`mapping`](Self::mapping), for dims that may be expressions.
    pub fn symbolic(self, dims: &[Expr], c0: Option<u32>) -> Result<SymbolicMapping, LayoutError> {
        for dim in dims.iter().filter(|dim| dim.names().is_empty()) {
            dim.evaluate::<u64>(&[])?;
        }
        let mapping = self.build(dims.iter().cloned(), c0)?;
        let places = mapping.graph().node(mapping.offset())?.size_expr();
        places.map(Expr::checked).transpose()?;
        Ok(mapping)
    }

    fn build(
        self,
        dims: impl ExactSizeIterator<Item = Expr> + Clone,
        c0: Option<u32>,
    ) -> Result<SymbolicMapping, LayoutError> {
        self.require_rank(dims.len())?;
        let c0 = match (self.has_c0(), c0) {
            (false, Some(found)) => return Err(LayoutError::UnusedC0 { layout: self, found }),
            (false, None) => self.fixed_c0().unwrap_or(1),
            (true, found @ (None | Some(0))) => {
                return Err(LayoutError::ZeroC0 { layout: self, found });
            }
            (true, Some(c0)) => c0,
        };
        if let Some(least) =
            self.swizzled_parts().filter(|&least| c0 < least || !c0.is_power_of_two())
        {
            return Err(LayoutError::SwizzleC0 { layout: self, least, found: c0 });
        }
        if matches!(self, Self::AmdScalesGfx950GateUp | Self::AmdWeights16x16GateUp) {
            let rows = dims.len().checked_sub(2).and_then(|axis| dims.clone().nth(axis));
            if let Some(found) =
                rows.map_or(Some(1), |rows| rows.constant()).filter(|rows| rows % 2 == 1)
            {
                return Err(LayoutError::OddRows { layout: self, found });
            }
        }
        let mut builder = Builder::new(dims);
        graphs::build(self, &mut builder, c0.into());
        Ok(builder.finish(self.format()))
    }

    pub(crate) fn require_rank(self, found: usize) -> Result<(), LayoutError> {
        let expected = match self.row().0 {
            Axes::Named(letters) if found != letters.len() => format!("{} dims", letters.len()),
            Axes::Matrix if found == 0 => "at least 1 dim".into(),
            _ => return Ok(()),
        };
        Err(LayoutError::Rank { layout: self, expected, found })
    }

    /// Whether a tensor can go from one of the two layouts to the other. A matrix layout works on
    /// the last axes of any plain one, but `nd` does not say which of its axes is C.
    pub(crate) fn pairs_with(self, other: Self) -> bool {
        let takes_any = |a: Self, b: Self| a.row().0 == Axes::Matrix && b.is_plain();
        self.row().0 == other.row().0 || takes_any(self, other) || takes_any(other, self)
    }

    /// For a plain layout with named axes: the logical axis at each stored position.
    pub(crate) fn stored_axes(self) -> impl Iterator<Item = usize> {
        let logical = self.logical().name();
        self.name().chars().filter_map(move |letter| logical.find(letter))
    }

    pub(crate) fn names() -> String {
        Self::list(|_| true)
    }

    pub(crate) fn list(accept: impl Fn(Self) -> bool) -> String {
        let accepted = Self::ALL.iter().filter(|&&layout| accept(layout));
        accepted.map(|layout| layout.name()).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Layout {
    type Err = LayoutError;

    fn from_str(text: &str) -> Result<Self, LayoutError> {
        let layout = Self::ALL.iter().find(|layout| same_name(text, layout.name()));
        layout.copied().ok_or_else(|| LayoutError::Name { found: text.into() })
    }
}
