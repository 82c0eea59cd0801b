//! The 25 kinds of dimension, each a type of its own so that a lookup can ask for one.
//!
//! Transforms read only a dimension's `size` and `stride`. The kind and the other fields say what
//! the index means to a kernel. A size or a stride is an integer of any type, or an [`Expr`].
//!
//! ```
//! use tensorbits_graph::Dimension;
//! use tensorbits_graph::dimension::{Lane, SubDimension};
//!
//! let columns = Dimension::from(SubDimension::sized(300).with_dim(1).with_stride(1));
//! assert_eq!(columns.to_string(), "SubDimension{1, 300}");
//! assert_eq!(columns.downcast::<SubDimension>().map(|axis| axis.dim), Some(1));
//! assert_eq!(columns.downcast::<Lane>(), None);
//! ```

use std::borrow::Borrow;
use std::fmt;

use crate::Expr;
pub use crate::tile::{LayoutType, MemoryType};

/// One kind of dimension as a type. Implemented for the 25 structs in [`dimension`](self).
pub trait DimensionType: Into<Dimension> + sealed::Downcast {
    /// The kind as a value.
    const KIND: DimensionKind;
}

mod sealed {
    pub trait Downcast {
        fn downcast(dimension: &super::Dimension) -> Option<&Self>;
    }
}

/// The size and the stride of a dimension, where they are not plain numbers. Read them with
/// [`Dimension::size_expr`] and [`Dimension::stride_expr`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Symbolic(Option<Box<[Option<Expr>; 2]>>);

const SIZE: usize = 0;
const STRIDE: usize = 1;

impl Symbolic {
    fn get(&self, field: usize) -> Option<Expr> {
        self.0.as_ref()?[field].clone()
    }

    /// Keeps `value` unless it is a plain number, which it returns for the dimension to keep.
    #[inline]
    fn set(&mut self, field: usize, value: Expr) -> Option<u64> {
        let number = value.constant();
        if number.is_none() || self.0.is_some() {
            self.0.get_or_insert_default()[field] = number.is_none().then_some(value);
            self.0.take_if(|fields| **fields == [None, None]);
        }
        number
    }
}

/// The few large kinds are boxed, so that they do not set the size of every element of a graph.
macro_rules! stored {
    ($kind:ident) => { $kind };
    ($kind:ident, $storage:ident) => { $storage<$kind> };
}

macro_rules! dimensions {
    ($(
        $(#[$doc:meta])*
        $kind:ident $(in $storage:ident)? $([$dim:ident])?
        $({ $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })?;
    )*) => {
        /// A node of the coordinate graph.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Dimension {
            $($(#[$doc])* $kind(stored!($kind $(, $storage)?)),)*
        }

        /// The kind of a [`Dimension`], without its fields.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum DimensionKind {
            $($(#[$doc])* $kind,)*
        }

        impl DimensionKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// A dimension of this kind on axis `dim`, with every other field at its default. Kinds
            /// without an axis number ignore `dim`.
            pub fn dimension(self, dim: u32) -> Dimension {
                match self { $(Self::$kind => $kind { $($dim: dim,)? ..Default::default() }.into(),)* }
            }

            /// The name of the kind's type.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind),)* }
            }
        }

        impl Dimension {
            /// Which kind this is.
            pub fn kind(&self) -> DimensionKind {
                match self { $(Self::$kind(_) => DimensionKind::$kind,)* }
            }

            /// How many indexes there are, if that is a known number.
            pub fn size(&self) -> Option<u64> {
                match self { $(Self::$kind(dimension) => dimension.size,)* }
            }

            /// The distance between neighbouring indexes, if that is a known number.
            pub fn stride(&self) -> Option<u64> {
                match self { $(Self::$kind(dimension) => dimension.stride,)* }
            }

            /// The size, whether it is a number or an expression.
            pub fn size_expr(&self) -> Option<Expr> {
                self.size().map(Expr::from).or_else(|| self.symbolic().get(SIZE))
            }

            /// The stride, whether it is a number or an expression.
            pub fn stride_expr(&self) -> Option<Expr> {
                self.stride().map(Expr::from).or_else(|| self.symbolic().get(STRIDE))
            }

            fn symbolic(&self) -> &Symbolic {
                match self { $(Self::$kind(dimension) => &dimension.symbolic,)* }
            }

            /// Sets the size to a number or an expression.
            pub fn set_size(&mut self, size: impl Into<Expr>) {
                match self { $(Self::$kind(it) => it.size = it.symbolic.set(SIZE, size.into()),)* }
            }

            /// Sets the stride to a number or an expression.
            pub fn set_stride(&mut self, stride: impl Into<Expr>) {
                match self { $(Self::$kind(it) => it.stride = it.symbolic.set(STRIDE, stride.into()),)* }
            }

            /// The axis number, for the kinds that have one.
            pub fn dim(&self) -> Option<u32> {
                match self {
                    $($(Self::$kind(dimension) => Some(dimension.$dim),)?)*
                    _ => None,
                }
            }
        }

        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Default, PartialEq, Eq)]
            pub struct $kind {
                /// How many indexes there are.
                pub size: Option<u64>,
                /// The distance between neighbouring indexes, which Join and Split read.
                pub stride: Option<u64>,
                /// The size and the stride, where the two fields above are `None`.
                pub symbolic: Symbolic,
                /// Where the dimension starts in its storage. No transform reads it.
                pub offset: Option<u64>,
                /// The number of the user's command that the dimension came from.
                pub command: Option<u32>,
                $(
                    /// The axis number.
                    pub $dim: u32,
                )?
                $($($(#[$field_doc])* pub $field: $type,)*)?
            }

            impl $kind {
                /// One with `size` indexes and every other field at its default.
                #[inline]
                pub fn sized(size: impl Into<Expr>) -> Self {
                    let mut symbolic = Symbolic::default();
                    Self { size: symbolic.set(SIZE, size.into()), symbolic, ..Self::default() }
                }

                /// This dimension with a stride.
                #[must_use]
                #[inline]
                pub fn with_stride(mut self, stride: impl Into<Expr>) -> Self {
                    self.stride = self.symbolic.set(STRIDE, stride.into());
                    self
                }

                $(
                    /// This dimension on another axis.
                    #[must_use]
                    pub fn with_dim(self, $dim: u32) -> Self {
                        Self { $dim, ..self }
                    }
                )?
            }

            impl From<$kind> for Dimension {
                fn from(dimension: $kind) -> Self {
                    Self::$kind(dimension.into())
                }
            }

            impl DimensionType for $kind {
                const KIND: DimensionKind = DimensionKind::$kind;
            }

            impl sealed::Downcast for $kind {
                #[inline]
                fn downcast(dimension: &Dimension) -> Option<&Self> {
                    match dimension {
                        Dimension::$kind(dimension) => Some(dimension.borrow()),
                        _ => None,
                    }
                }
            }
        )*
    };
}

dimensions! {
    /// A caller's tensor. Its index is an element offset.
    User in Box {
        /// The kernel argument that points to the tensor.
        argument: String,
    };
    /// One axis of a tensor.
    SubDimension [dim];
    /// A plain one-dimensional index.
    Linear;
    /// An intermediate index that is private to one transform.
    Adhoc in Box {
        /// What the index is called in labels.
        name: String,
    };
    /// The block index. Axes 0, 1 and 2 are x, y and z.
    Workgroup [dim];
    /// The thread index. Axes 0, 1 and 2 are x, y and z.
    Workitem [dim];
    /// A wave within a workgroup.
    Wavefront [dim];
    /// A thread within a wave.
    Lane;
    /// A thread's registers.
    VGPR;
    /// Which block of a thread's registers.
    VGPRBlockNumber;
    /// The place inside a block of registers.
    VGPRBlockIndex;
    /// A workgroup's shared memory, both as storage and as an address.
    LDS {
        /// Whether loads write here without passing through registers.
        direct_load: bool,
    };
    /// The iteration of a loop.
    ForLoop;
    /// The copy number inside an unrolled loop body.
    Unroll;
    /// The tile that a workgroup owns.
    MacroTile in Box {
        /// The size along each axis.
        sizes: Vec<u64>,
        /// The sizes of a wave's or a thread's part; `None` where that is undecided.
        sub_tile_sizes: Vec<Option<u64>>,
        /// The sizes of the matrix instruction.
        instruction_sizes: Vec<u64>,
        /// Where the tile is kept.
        memory: MemoryType,
        /// The tile's role in a matrix product.
        layout: LayoutType,
        /// Bytes of padding along each axis.
        pad_bytes: Vec<u64>,
    };
    /// Which macro tile along an axis.
    MacroTileNumber [dim];
    /// The place inside a macro tile along an axis.
    MacroTileIndex [dim];
    /// The tile that a wave owns.
    WaveTile in Box {
        /// The size along each axis.
        sizes: Vec<u64>,
        /// How many of these make up the macro tile along each axis.
        counts: Vec<u64>,
        /// The tile's role in a matrix product.
        layout: LayoutType,
        /// Bytes of padding along each axis.
        pad_bytes: Vec<u64>,
        /// The caller's handle for the registers that hold the tile.
        registers: Option<u32>,
    };
    /// Which wave tile along an axis.
    WaveTileNumber [dim];
    /// The place inside a wave tile along an axis.
    WaveTileIndex [dim];
    /// Which of the several wave tiles that one wave handles.
    JammedWaveTileNumber [dim];
    /// The tile that a thread owns.
    ThreadTile in Box {
        /// The size along each axis.
        sizes: Vec<u64>,
        /// How many of these make up the macro tile along each axis.
        counts: Vec<u64>,
    };
    /// The slow part of a thread tile's axis.
    ThreadTileNumber [dim];
    /// The fast part of a thread tile's axis.
    ThreadTileIndex [dim];
    /// Which of a thread's values.
    ElementNumber [dim];
}

impl Dimension {
    /// This dimension as a `T`, if it is of exactly that kind.
    #[inline]
    pub fn downcast<T: DimensionType>(&self) -> Option<&T> {
        T::downcast(self)
    }
}

impl fmt::Display for DimensionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// `Kind{size}` or `Kind{dim, size}`, with `NA` for a missing size.
impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind().name())?;
        if let Self::Adhoc(adhoc) = self {
            write!(f, ".{}", adhoc.name)?;
        }
        f.write_str("{")?;
        if let Some(dim) = self.dim() {
            write!(f, "{dim}, ")?;
        }
        write!(f, "{}}}", size_text(self.size_expr()))?;
        if let Self::MacroTile(tile) = self {
            let sizes: Vec<_> = tile.sizes.iter().map(u64::to_string).collect();
            let parts: Vec<_> = tile.sub_tile_sizes.iter().copied().map(size_text).collect();
            write!(f, "({}/{:?}/{:?})", tile.rank(), tile.memory, tile.layout)?;
            write!(f, "{{{}}}-({})", sizes.join(","), parts.join(","))?;
        }
        Ok(())
    }
}

fn size_text(size: Option<impl fmt::Display>) -> String {
    size.map_or_else(|| "NA".into(), |size| size.to_string())
}
