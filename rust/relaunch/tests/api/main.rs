//! The safe crate on the CPU back end. These are one program, which is quicker to link than many.

mod allocations;
mod arguments;
mod breaks;
mod buckets;
mod cache;
mod calls;
mod control;
mod fixture;
mod inspection;
mod modules;
mod panics;
mod reasons;
mod reentry;
mod regions;
mod released;
mod streams;
mod updates;
mod values;
