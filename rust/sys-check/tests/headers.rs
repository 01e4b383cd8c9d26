//! What `ctest` does not check by itself about relaunch-sys.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

const SYS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../relaunch-sys");
const OUT: &str = env!("OUT_DIR");

/// The text of every file in a folder of relaunch-sys that has this extension.
fn read_all(folder: &str, extension: &str) -> String {
    fs::read_dir(Path::new(SYS).join(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

fn names(code: &str) -> BTreeSet<&str> {
    code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("rln_") || word.starts_with("RLN_"))
        .collect()
}

#[test]
fn all_that_the_headers_name_is_declared() {
    let (c, rust) = (read_all("c/include/relaunch", "h"), read_all("src", "rs"));
    let c: String = c.split("/*").filter_map(|part| part.split("*/").last()).collect();
    let rust: String = rust.lines().filter(|line| !line.trim().starts_with("//")).collect();
    let mut missing = &names(&c) - &names(&rust);
    missing.retain(|name| !["RLN_API", "RLN_VERSION"].contains(name));
    assert!(missing.is_empty(), "declare {missing:?} in relaunch-sys/src");
}

/// Rust's own layout may match C's under this compiler, and not under the next.
#[test]
fn every_struct_and_union_is_laid_out_as_in_c() {
    let rust = read_all("src", "rs");
    let count = |text| rust.matches(text).count();
    assert_eq!(count("#[repr(C)]"), count("pub struct ") + count("pub union "));
}

/// Compiles the C half of the generated test, as if the headers ended with `extra_line`.
fn compiler_complaints(extra_line: &str) -> String {
    let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join("changed_headers.c");
    let text = format!("#include <relaunch/relaunch.h>\n{extra_line}\n#include <generated.c>\n");
    fs::write(&source, text).unwrap();
    let output = Command::new("sh")
        .args(["-c", "${CC:-cc} -fsyntax-only -I \"$0/c/include\" -I \"$1\" \"$2\"", SYS, OUT])
        .arg(source)
        .output()
        .unwrap();
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn a_wrong_signature_is_noticed() {
    assert_eq!(compiler_complaints(""), "");
    for (name, other) in [
        ("rln_cache_seal", "void other(void)"),
        ("rln_last_error", "char *other(void)"),
        ("rln_log_callback", "typedef void (*other)(void *, int64_t, const char *)"),
    ] {
        let complaints = compiler_complaints(&format!("{other};\n#define {name} other"));
        assert!(complaints.contains(&format!("type_of_{name}")), "{complaints}");
    }
}

#[test]
fn the_crate_has_the_librarys_version() {
    // SAFETY: the version is static text.
    let version = unsafe { std::ffi::CStr::from_ptr(relaunch_sys::rln_version()) };
    assert_eq!(version.to_str(), Ok(env!("CARGO_PKG_VERSION")));
}
