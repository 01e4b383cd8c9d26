//! Has `ctest` generate the comparison of relaunch-sys with the C headers.

mod signatures;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

const SYS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../relaunch-sys");

/// The types that have a name in Rust and none in the headers.
const UNNAMED_TYPES: &str = "
typedef void (*rln_callback)(void *);
typedef __typeof__(((rln_value *)0)->as) rln_payload;
typedef __typeof__(((rln_argument *)0)->as) rln_argument_payload;
typedef rln_cache_options rln_cache_options_full;
typedef rln_outcome rln_outcome_full;
";

/// These have only the first fields of the C structs. tests/short_structs.rs checks them.
const SHORT_STRUCTS: [&str; 2] = ["rln_cache_options", "rln_outcome"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SYS}/src");
    println!("cargo::rerun-if-changed={SYS}/c/include");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let sources = Path::new(SYS).join("src");
    let (rust_struct, c_struct) = signatures::as_structs(&sources)?;
    // `ctest` reads one crate: a copy of relaunch-sys, with the struct of signatures added.
    for file in fs::read_dir(&sources)? {
        let file = file?;
        fs::copy(file.path(), out.join(file.file_name()))?;
    }
    fs::write(out.join("lib.rs"), fs::read_to_string(sources.join("lib.rs"))? + &rust_struct)?;
    fs::write(out.join("signatures.rs"), rust_struct)?;
    fs::write(out.join("signatures.h"), format!("{UNNAMED_TYPES}{c_struct}"))?;

    let mut generator = ctest::TestGenerator::new();
    generator
        .edition(2024)
        .include(format!("{SYS}/c/include"))
        .include(&out)
        .header("relaunch/relaunch.h")
        .header("signatures.h")
        .skip_private(true)
        .skip_struct(|item| item.ident() == "rln_cache") // It is opaque.
        .skip_struct(|item| SHORT_STRUCTS.contains(&item.ident()))
        .rename_struct_ty(|name| Some(name.to_owned()))
        .rename_union_ty(|name| Some(name.to_owned()))
        // A field that is a keyword in Rust, such as `type_`, ends in an underscore.
        .rename_struct_field(|_, field| field.ident().strip_suffix('_').map(str::to_owned));
    ctest::generate_test(&mut generator, out.join("lib.rs"), "generated.rs")?;
    Ok(())
}
