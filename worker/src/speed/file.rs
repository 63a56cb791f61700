//! Keeps the measured speed of a device on disk: a hash of the build and the `Speed` message, and then that message.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use baton_proto::cluster::Speed;
use prost::Message;

use crate::{VERSION, system};

const SPEEDS: &str = "speeds-v1";

pub(crate) struct SpeedFile {
    folder: PathBuf,
    /// Named for the device and our share of the processor, so a new build overwrites the old one's file.
    name: String,
    build: blake3::Hash,
}

impl SpeedFile {
    pub fn new(cache_dir: &Path, device: &str) -> SpeedFile {
        // The host's name is for a home that several machines share.
        let setting = format!("{device}, {}, {}", system::processor_share(), system::host_name());
        // Builds of one version differ too, with the compiler's flags and during development.
        let binary = env::current_exe().and_then(fs::metadata).ok().map(|file| (file.len(), file.modified().ok()));
        SpeedFile {
            folder: cache_dir.join(SPEEDS),
            name: blake3::hash(setting.as_bytes()).to_string(),
            build: blake3::hash(format!("{VERSION} {binary:?}").as_bytes()),
        }
    }

    pub fn read(&self) -> Option<Speed> {
        let bytes = fs::read(self.folder.join(&self.name)).ok()?;
        let (check, message) = bytes.split_first_chunk()?;
        if self.check(message) == *check { Speed::decode(message).ok() } else { None }
    }

    pub fn write(&self, speed: &Speed) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let (mut file, message) = (tempfile::NamedTempFile::new_in(&self.folder)?, speed.encode_to_vec());
        file.write_all(&[&self.check(&message)[..], &message].concat())?;
        file.persist(self.folder.join(&self.name))?;
        Ok(())
    }

    /// Differs for another build, and for a damaged file.
    fn check(&self, message: &[u8]) -> [u8; blake3::OUT_LEN] {
        blake3::keyed_hash(self.build.as_bytes(), message).into()
    }
}
