//! Links the shared library in `RELAUNCH_LIB_DIR`, else pkg-config's (feature `system`), else a
//! static one built from the bundled sources.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

// A wheel has no `librelaunch.so` link, so the library goes by its full name.
const SHARED_LIBRARY: &str = "librelaunch.so.0";

fn main() {
    if let Err(error) = link() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

fn link() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=RELAUNCH_LIB_DIR");
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Err("relaunch runs on Linux only".into());
    }
    match env::var_os("RELAUNCH_LIB_DIR").filter(|directory| !directory.is_empty()) {
        Some(directory) => link_directory(Path::new(&directory)),
        None if cfg!(feature = "system") => link_system(),
        None => build_bundled(),
    }
}

fn link_directory(directory: &Path) -> Result<(), Box<dyn Error>> {
    let shown = directory.display();
    if !directory.is_absolute() {
        return Err(format!("RELAUNCH_LIB_DIR={shown} is not an absolute path").into());
    }
    if !directory.join(SHARED_LIBRARY).is_file() {
        return Err(format!("RELAUNCH_LIB_DIR={shown} has no {SHARED_LIBRARY}").into());
    }
    println!("cargo::rustc-link-search=native={shown}");
    println!("cargo::rustc-link-lib=dylib:+verbatim={SHARED_LIBRARY}");
    Ok(())
}

fn link_system() -> Result<(), Box<dyn Error>> {
    #[cfg(feature = "system")]
    pkg_config::Config::new()
        .range_version(env!("CARGO_PKG_VERSION").."1")
        .statik(false)
        .probe("relaunch")?;
    Ok(())
}

fn build_bundled() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=c/src");
    println!("cargo::rerun-if-changed=c/include");
    let mut sources = Vec::new();
    find_sources(Path::new("c/src"), &mut sources)
        .map_err(|error| format!("cannot read the bundled sources in c/src: {error}"))?;
    sources.sort();
    cc::Build::new()
        .files(sources)
        .includes(["c/include", "c/src"])
        .std("gnu11")
        .define("_GNU_SOURCE", None)
        .flag("-fvisibility=hidden")
        .flag("-fno-semantic-interposition")
        .try_compile("relaunch")?;
    for library in ["dl", "m", "pthread"] {
        println!("cargo::rustc-link-lib={library}");
    }
    Ok(())
}

fn find_sources(directory: &Path, sources: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.ends_with("opencl/layer") {
            continue; // a library of its own, which only CMake builds
        }
        if path.is_dir() {
            find_sources(&path, sources)?;
        } else if path.extension().is_some_and(|extension| extension == "c") {
            sources.push(path);
        }
    }
    Ok(())
}
