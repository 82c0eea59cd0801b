//! The layouts that have a name, and the facts about each.

mod builder;
mod graphs;

use std::fmt;
use std::str::FromStr;

use tensorbits_minifloat::same_name;
use tensorbits_shape::{Format, TensorShape};

use self::builder::Builder;
use crate::{LayoutError, Mapping};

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
    /// NVIDIA's block scales, as torchao's `to_blocked` makes them: flat, in tiles of 128 by 4.
    NvidiaScales128x4 = "nvidia_scales_128x4", ND, Matrix, Blocks;
    /// AMD's block scales, as aiter's `shuffle_scale` makes them, padded to 256 by 8.
    AmdScalesGfx950 = "amd_scales_gfx950", ND, Matrix, Blocks;
    /// AMD's weights, as aiter's `shuffle_weight` makes them, in tiles of 16 rows by C0 columns.
    AmdWeights16x16 = "amd_weights_16x16", ND, Matrix, BlocksOfC0(128);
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
        matches!(self.row().1, Storage::BlocksOfC0(_))
    }

    /// The C0 for elements of `bits` bits, where there is one that all chips agree on.
    ///
    /// That is 32 bytes of 4-, 8- or 16-bit elements for Ascend, and 16 bytes for AMD's weights.
    pub fn default_c0(self, bits: u32) -> Option<u32> {
        match (self, self.row().1, bits) {
            (_, Storage::BlocksOfC0(block), 4 | 8 | 16)
            | (Self::AmdWeights16x16, Storage::BlocksOfC0(block), 32 | 64) => Some(block / bits),
            _ => None,
        }
    }

    /// The bits that the maker pads with: 0x7F, which is a scale of 1, in AMD's 8-bit scales, and
    /// otherwise zero.
    pub fn default_fill(self, bits: u32) -> u64 {
        if (self, bits) == (Self::AmdScalesGfx950, 8) { 0x7F } else { 0 }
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
        self.require_rank(dims.dim_sizes().len())?;
        let c0 = match (self.has_c0(), c0) {
            (false, Some(found)) => return Err(LayoutError::UnusedC0 { layout: self, found }),
            (false, None) => 1,
            (true, found @ (None | Some(0))) => {
                return Err(LayoutError::ZeroC0 { layout: self, found });
            }
            (true, Some(c0)) => c0.into(),
        };
        let mut builder = Builder::new(dims.dim_sizes(), self.format());
        graphs::build(self, &mut builder, c0);
        builder.finish()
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
