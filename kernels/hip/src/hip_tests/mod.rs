//! Tests that need a runtime: the stand-in of `stand_in/`, or AMD's own. `.ci/hip` provides both.
//!
//! The module's name puts `hip_tests` in theirs, by which other runs skip them.

#![allow(unsafe_code)]

mod device;
mod layouts;
mod op_table;
mod real_runtime;

use std::{
    env,
    ffi::{CString, c_char},
    path::PathBuf,
};

use baton_optable::Case;
use libloading::Library;

use crate::{
    Adapter, Error, Hip,
    driver::{Runtime, adapters_of},
};

fn library(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} must name a library, as .ci/hip does")).into()
}

/// A new device of the stand-in. `runtime.cpp` lists the words that may follow its memory.
fn adapter(arch: &str, mib_and_words: &str) -> Adapter {
    let path = library("BATON_TEST_HIP_STAND_IN");
    let runtime = Runtime::open([path.clone()]).unwrap();
    let description = CString::new(format!("{arch},ffff:03:00.0,{mib_and_words}")).unwrap();
    // SAFETY: the library is open already, and the function is as `runtime.cpp` defines it.
    let index = unsafe {
        let library = Library::new(path).unwrap();
        library.get::<extern "C" fn(*const c_char) -> i32>(b"hipStandInAddDevice").unwrap()(description.as_ptr())
    };
    adapters_of(&runtime).unwrap().into_iter().find(|adapter| adapter.index == index as usize).unwrap()
}

/// With its plainest variant.
fn open(arch: &str, mib_and_words: &str) -> Result<Hip, Error> {
    Hip::untuned(&adapter(arch, mib_and_words), tempfile::tempdir().unwrap().path())
}

fn case(name: &str) -> &'static Case {
    baton_optable::cases().iter().find(|case| case.name() == name).expect(name)
}
