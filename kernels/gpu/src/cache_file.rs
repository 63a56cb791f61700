//! Keeps what was compiled or measured for a device, sealed for the driver and the kernels.
//!
//! Drivers are known to crash on a damaged pipeline cache, so none is handed over unchecked.

use std::path::PathBuf;

use baton_files::Sealed;

pub struct CacheFile(Sealed);

impl CacheFile {
    /// A new `driver` or build overwrites the old one's file for the `device`.
    pub fn new(folder: PathBuf, device: &str, driver: &str, kernels: &[&[u8]], kind: &str) -> CacheFile {
        let mut key = blake3::Hasher::new();
        key.update(driver.as_bytes()).update(env!("CARGO_PKG_VERSION").as_bytes());
        for code in kernels {
            key.update(code);
        }
        let name = format!("{:.16}.{kind}", blake3::hash(device.as_bytes()).to_hex().as_str());
        CacheFile(Sealed::new(folder.join(name), key.finalize()))
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        self.0.read()
    }

    /// A cache that cannot be written only costs time at the next start.
    pub fn write(&self, contents: &[u8]) {
        if let Err(error) = self.0.write(contents) {
            tracing::debug!("could not write {}: {error}", self.0.path().display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_drivers_file_is_not_read() {
        let home = tempfile::tempdir().unwrap();
        let [old, new] =
            ["Mesa 25.0", "Mesa 26.1"].map(|driver| CacheFile::new(home.path().into(), "card", driver, &[], "test"));
        old.write(b"pipelines");
        assert_eq!((old.read(), new.read()), (Some(b"pipelines".to_vec()), None));
    }
}
