//! What the host hands to the kernels, declared once. `cargo xtask shaders` and `cargo xtask hip` write it out as
//! GLSL and C++, together with the table of formats.
//!
//! A kernel has *arguments*, which fit the 128 bytes of push constants that every Vulkan device has, and *constants*.
//! Vulkan specialises a pipeline for its constants. HIP appends them to the arguments.

pub mod headers;
mod kernels;

use bytemuck::NoUninit;
pub use kernels::*;

pub const MOST_ARGUMENT_BYTES: usize = 128;

/// Of any bytes. Zero stands for none, in these three.
pub type Address = u64;
pub type Floats = u64;
/// Of a [`StepTable`](crate::StepTable).
pub type StepAddress = u64;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit)]
pub struct Flag(u32);

impl From<bool> for Flag {
    fn from(is_set: bool) -> Flag {
        Flag(is_set.into())
    }
}

/// A struct's members as their names and types, or an enum's as their names and nothing.
pub(crate) struct Declaration {
    name: &'static str,
    members: &'static [(&'static str, &'static str)],
}

pub(crate) trait Declared: NoUninit {
    const DECLARATION: Declaration;
}

macro_rules! structs {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$member_doc:meta])* $member:ident: $kind:ty,)* })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default, NoUninit)]
        pub struct $name {
            $($(#[$member_doc])* pub $member: $kind,)*
        }

        impl Declared for $name {
            const DECLARATION: Declaration =
                Declaration { name: stringify!($name), members: &[$((stringify!($member), stringify!($kind))),*] };
        }
    )*};
}

macro_rules! enums {
    ($($(#[$doc:meta])* enum $name:ident { $($(#[$member_doc:meta])* $member:ident,)* })*) => {$(
        $(#[$doc])*
        #[repr(u32)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit)]
        pub enum $name {
            #[default]
            $($(#[$member_doc])* $member,)*
        }

        impl Declared for $name {
            const DECLARATION: Declaration =
                Declaration { name: stringify!($name), members: &[$((stringify!($member), "")),*] };
        }
    )*};
}

use {enums, structs};
