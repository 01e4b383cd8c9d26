//! The constants, layouts and signatures of relaunch-sys are the headers'. `ctest` writes this test.

#![allow(missing_docs, missing_debug_implementations, clippy::all)]
#![allow(clippy::undocumented_unsafe_blocks)]

use relaunch_sys::*;

include!(concat!(env!("OUT_DIR"), "/signatures.rs"));
include!(concat!(env!("OUT_DIR"), "/generated.rs"));
