//! The safe crate on the CPU back end. These are one program, which is quicker to link than many.

mod allocations;
mod breaks;
mod cache;
mod fixture;
mod modules;
mod panics;
mod reentry;
mod regions;
mod released;
mod seeing;
mod streams;
mod values;
