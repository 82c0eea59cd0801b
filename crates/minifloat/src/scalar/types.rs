//! A scalar type for each built-in format.

macro_rules! scalar_types {
    ($($(#[$attribute:meta])* $alias:ident = $format:ident,)*) => {
        /// The types that name the built-in formats to [`Minifloat`](crate::Minifloat).
        pub mod formats {
            $(
                #[doc = concat!("Names [`FloatFormat::", stringify!($format), "`](crate::FloatFormat::", stringify!($format), ").")]
                #[derive(Clone, Copy, Debug)]
                pub enum $format {}

                impl crate::StaticFormat for $format {
                    const FORMAT: crate::FloatFormat = crate::FloatFormat::$format;
                }
            )*
        }

        $(
            #[doc = concat!("One value of [`FloatFormat::", stringify!($format), "`](crate::FloatFormat::", stringify!($format), ").")]
            $(#[$attribute])*
            pub type $alias = crate::Minifloat<formats::$format>;
        )*
    };
}

scalar_types! {
    F8E4M3Fn = E4M3FN,
    F8E5M2 = E5M2,
    F8E4M3Fnuz = E4M3FNUZ,
    F8E5M2Fnuz = E5M2FNUZ,
    F8E4M3B11Fnuz = E4M3B11FNUZ,
    F8E4M3 = E4M3,
    F8E3M4 = E3M4,
    F8E8M0Fnu = E8M0,
    HiFloat8 = HIFLOAT8,
    #[doc(alias = "FP6")]
    F6E2M3Fn = E2M3,
    #[doc(alias = "BF6")]
    F6E3M2Fn = E3M2,
    F4E2M1Fn = E2M1,
    F4E1M2 = E1M2,
}
