//! AMD's own libraries, on a machine without a card.

use super::{layouts::kernels_of, library};
use crate::{
    Error, code,
    driver::{Compiler, Runtime, adapters_of},
};

const VARIABLE: &str = "BATON_TEST_HIP_RUNTIME";

#[test]
#[ignore = "needs AMD's libamdhip64, and no card"]
fn every_symbol_resolves_and_no_device_is_found() {
    let runtime = Runtime::open([library(VARIABLE)]).unwrap();
    let Err(Error::NoDevice { runtime: version }) = adapters_of(&runtime) else { panic!("there is no card") };
    assert!([6, 7].contains(&version.major), "{version}");
}

#[test]
#[ignore = "needs AMD's libamdhip64 and libhiprtc"]
fn hiprtc_compiles_every_kernel_for_a_chip_without_a_code_object() {
    let runtime = Runtime::open([library(VARIABLE)]).unwrap();
    let compiler = Compiler::open(&runtime.path, runtime.versions()[0]).unwrap();
    let compiled = compiler.compile(code::SOURCES, "gfx908").unwrap();
    assert_eq!(kernels_of(&compiled), kernels_of(&code::embedded("gfx90a").unwrap()));
    let complaint = compiler.compile(&[("wrong.hip", "#error on purpose")], "gfx908").unwrap_err();
    assert!(complaint.contains("on purpose"), "{complaint}");
}
