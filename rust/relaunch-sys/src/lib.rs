//! Declarations of relaunch's C interface. Most programs want the `relaunch` crate instead.
//!
//! Each item has the name that it has in the headers, which say who owns what, which threads may
//! call it, and whether it is legal during capture.
//!
//! A C struct that begins with its size may gain fields, which would break a Rust struct literal.
//! So [`rln_cache_options`] and [`rln_outcome`] keep the fields of release 0.1.0, and the whole C
//! structs are [`rln_cache_options_full`] and [`rln_outcome_full`]. To pass a full struct to a
//! function that takes the short one, cast the pointer.

#![no_std]
#![allow(non_camel_case_types)]

mod call;
mod constants;
mod functions;
mod growable;
mod reasons;
mod types;

pub use call::*;
pub use constants::*;
pub use functions::*;
pub use growable::*;
pub use reasons::*;
pub use types::*;
