//! Keeps what was compiled or measured for a device: a hash of the driver, the kernels and the contents, and then those.
//!
//! Drivers are known to crash on a damaged pipeline cache, so none is handed over unchecked.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

pub struct CacheFile {
    folder: PathBuf,
    name: String,
    key: blake3::Hash,
}

impl CacheFile {
    /// A new `driver` or build overwrites the old one's file for the `device`.
    pub fn new(folder: PathBuf, device: &str, driver: &str, kernels: &[&[u8]], kind: &str) -> CacheFile {
        let mut key = blake3::Hasher::new();
        key.update(driver.as_bytes()).update(env!("CARGO_PKG_VERSION").as_bytes());
        for code in kernels {
            key.update(code);
        }
        let name = format!("{:.16}.{kind}", blake3::hash(device.as_bytes()).to_hex().as_str());
        CacheFile { folder, name, key: key.finalize() }
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let bytes = fs::read(self.folder.join(&self.name)).ok()?;
        let (check, contents) = bytes.split_first_chunk()?;
        (blake3::keyed_hash(self.key.as_bytes(), contents) == *check).then(|| contents.to_vec())
    }

    /// A cache that cannot be written only costs time at the next start.
    pub fn write(&self, contents: &[u8]) {
        if let Err(error) = self.replace(contents) {
            tracing::debug!("could not write {} in {}: {error}", self.name, self.folder.display());
        }
    }

    fn replace(&self, contents: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(blake3::keyed_hash(self.key.as_bytes(), contents).as_bytes())?;
        file.write_all(contents)?;
        file.persist(self.folder.join(&self.name))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_or_another_drivers_is_not_read() {
        let home = tempfile::tempdir().unwrap();
        let [old, new] =
            ["Mesa 25.0", "Mesa 26.1"].map(|driver| CacheFile::new(home.path().into(), "card", driver, &[], "test"));
        old.write(b"pipelines");
        assert_eq!((old.read(), new.read()), (Some(b"pipelines".to_vec()), None));
        let path = old.folder.join(&old.name);
        fs::write(&path, &fs::read(&path).unwrap()[..36]).unwrap();
        assert_eq!(old.read(), None);
    }
}
