//! `ctest` compares the types of fields, but only the address of a function and the size of a type
//! alias. So each function and alias also becomes a field of one struct, in Rust and in C.

use std::error::Error;
use std::fs;
use std::path::Path;

use quote::quote;
use syn::{ForeignItem, Item};

/// The struct's Rust and C definitions, for the declarations in the folder `sources`.
pub fn as_structs(sources: &Path) -> Result<(String, String), Box<dyn Error>> {
    let mut fields = Vec::new();
    for file in fs::read_dir(sources)? {
        for item in syn::parse_file(&fs::read_to_string(file?.path())?)?.items {
            match item {
                Item::Type(syn::ItemType { ident, ty, .. }) => {
                    fields.push((ident.clone(), quote!(#ty), ident.to_string()));
                }
                Item::ForeignMod(block) => {
                    for item in block.items {
                        let ForeignItem::Fn(function) = item else { continue };
                        let syn::Signature { ident, inputs, output, .. } = function.sig;
                        let pointer = quote!(Option<unsafe extern "C" fn(#inputs) #output>);
                        fields.push((ident.clone(), pointer, format!("__typeof__(&{ident})")));
                    }
                }
                _ => {}
            }
        }
    }
    let (mut rust, mut c) = (String::new(), String::new());
    for (name, rust_type, c_type) in fields {
        let field = format!("type_of_{name}");
        rust += &format!("pub {field}: {rust_type},\n");
        c += &format!("{c_type} {field};\n");
    }
    Ok((
        format!("use core::ffi::*;\n#[repr(C)] pub struct Signatures {{\n{rust}}}\n"),
        format!("typedef struct {{\n{c}}} Signatures;\n"),
    ))
}
