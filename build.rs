//! Lists the console's files, so that each is embedded in the binary.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=console");
    let mut names: Vec<_> = fs::read_dir("console")?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    names.sort();
    let entry =
        |name| format!(r#"({name:?}, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/console/", {name:?}))),"#);
    let list: String = names.iter().map(entry).collect();
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("console.rs"), format!("&[{list}]"))
}
