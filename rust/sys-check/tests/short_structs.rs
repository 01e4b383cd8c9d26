//! Each struct that kept its released fields is the start of the full one, which `ctest` checks.

use std::mem::offset_of;

use relaunch_sys::*;

/// The struct literal compiles only if these are all of the fields, with the full struct's types.
macro_rules! assert_is_start {
    ($short:ident of $full:ident, before $next:ident: $($field:ident),*) => {
        let full = $full::default();
        let _ = $short { $($field: full.$field),* };
        $(assert_eq!(offset_of!($short, $field), offset_of!($full, $field), stringify!($field));)*
        assert_eq!(size_of::<$short>(), offset_of!($full, $next));
        assert_eq!(align_of::<$short>(), align_of::<$full>());
        assert_eq!(full.struct_size as usize, size_of::<$full>());
    };
}

#[test]
fn the_short_options_are_the_start_of_the_full_ones() {
    assert_is_start!(
        rln_cache_options of rln_cache_options_full, before parameters:
        struct_size, flags, max_graphs, check, max_bytes, capture_mode, word_name_count, word_names,
        name
    );
}

#[test]
fn the_short_outcome_is_the_start_of_the_full_one() {
    assert_is_start!(
        rln_outcome of rln_outcome_full, before reason: struct_size, how, result, notice
    );
}
