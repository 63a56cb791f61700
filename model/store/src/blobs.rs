//! Baton's own store on disk.
//!
//! ```text
//! manifests/NAME-HASH.json   one per name, replaced whole
//! blobs/ID/FILE              a model's files under their own names; ID is a hash of those names and contents
//! blobs/ID/.HASH.partial     a file on its way
//! locks/ID                   held by whoever fills, names or deletes blobs/ID
//! ```
//!
//! A file gets its name only once it is whole and synced, and a manifest is written only after its files. So readers
//! take no lock, and a writer can be killed at any moment. A blob is a folder because split and safetensors models
//! find their files by name, and some disks have no links.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use baton_files::{Kind, OpenFile, sync_folder};
use baton_ir::Bytes;

use crate::{
    Entry, Error, ErrorKind, Home, Origin, Result,
    checksums::Checksums,
    digest::sha256_hex,
    folder::names_in,
    manifest::{Manifest, StoredFile},
    name_key,
    progress::Reporter,
};

/// How long an unfinished download waits to be resumed.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const READABLE_NAME_LEN: usize = 64;
const NAME_HASH_LEN: usize = 16;

/// Unlocks by hand, since a child process that is just starting holds the file open too.
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Blobs {
    root: PathBuf,
    pub checksums: Checksums,
}

impl Blobs {
    pub fn at(home: &Home) -> Blobs {
        Blobs { root: home.models().to_owned(), checksums: Checksums::in_cache(home.cache()) }
    }

    /// Whether `path` has the file's contents.
    pub fn is_sound(&self, path: &Path, file: &StoredFile, reporter: &mut Reporter) -> Result<bool> {
        match OpenFile::open(path) {
            Ok(found) if found.size() == file.size => self.checksums.matches(&found, &file.digest, reporter),
            _ => Ok(false),
        }
    }

    pub fn manifest_path(&self, name: &str) -> PathBuf {
        let key = name_key(name);
        let plain = key.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
        let readable: String = plain.take(READABLE_NAME_LEN).collect();
        self.root.join("manifests").join(format!("{readable}-{}.json", &sha256_hex(&key)[..NAME_HASH_LEN]))
    }

    fn blob_path(&self, id: &str) -> PathBuf {
        self.root.join("blobs").join(id)
    }

    pub fn manifest(&self, name: &str) -> Result<Option<Manifest>> {
        match Manifest::read(&self.manifest_path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    pub fn manifests(&self) -> Vec<Result<Manifest>> {
        let folder = self.root.join("manifests");
        let mut read: Vec<_> = match names_in(&folder) {
            Ok(names) => {
                let manifests = names.iter().filter(|name| name.ends_with(".json"));
                manifests.map(|name| Manifest::read(&folder.join(name))).collect()
            }
            Err(cause) => vec![Err(Error::reading(&folder, cause))],
        };
        read.retain(|manifest| !manifest.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound));
        read
    }

    pub fn entry(&self, manifest: &Manifest) -> Result<Entry> {
        let id = manifest.blob_id();
        let folder = self.blob_path(&id);
        if let Some(file) = manifest.files.iter().find(|file| !is_whole(&folder, file)) {
            let found = fs::metadata(folder.join(&file.name)).map_or(0, |metadata| metadata.len());
            let message = format!("{} has {found} of its {} bytes", folder.join(&file.name).display(), file.size);
            return Err(Error::new(ErrorKind::Damaged, message)
                .within(&manifest.name)
                .help("pull or create the model again"));
        }
        let path = self.manifest_path(&manifest.name);
        let modified = fs::metadata(&path).and_then(|metadata| metadata.modified());
        Ok(Entry {
            name: manifest.name.clone(),
            path: manifest.gguf().map_or_else(|| folder.clone(), |first| folder.join(first)),
            size: manifest.files.iter().map(|file| Bytes(file.size)).sum(),
            modified: modified.map_err(|cause| Error::reading(&path, cause))?,
            digest: sha256_hex(serde_json::json!([id, manifest.settings]).to_string()),
            origin: Origin::Store,
            contents: manifest.files.iter().map(|file| (folder.join(&file.name), file.digest.clone())).collect(),
            settings: manifest.settings.clone(),
        })
    }

    /// Stores a model. For each file that is missing or damaged, `supply` completes the partial file at the given path,
    /// and holds it to its digest.
    pub fn put(
        &self,
        manifest: &Manifest,
        reporter: &mut Reporter,
        mut supply: impl FnMut(&StoredFile, &Path, &mut Reporter) -> Result<()>,
    ) -> Result<Entry> {
        let id = manifest.blob_id();
        let folder = self.blob_path(&id);
        self.sweep_except(&id);
        let _lock = loop {
            match self.try_lock(&id)? {
                Some(lock) => break lock,
                None => reporter.wait("waiting for another download of this model")?,
            }
        };
        for file in &manifest.files {
            let target = folder.join(&file.name);
            if self.is_sound(&target, file, reporter)? {
                continue;
            }
            let partial = folder.join(format!(".{}.partial", file.digest.hex()));
            create_parent(&target)?;
            match self.same_contents(file) {
                Some(twin) if self.is_sound(&twin, file, reporter)? => link_or_copy(&twin, &partial)?,
                _ => supply(file, &partial, reporter)?,
            }
            fs::rename(&partial, &target).map_err(|cause| Error::writing(&target, cause))?;
            self.checksums.adopt(&target, &file.digest, reporter)?;
        }
        sync_folder(&folder);
        reporter.status("writing manifest")?;
        let replaced = self.manifest(&manifest.name).ok().flatten();
        if replaced.as_ref() != Some(manifest) {
            self.write_manifest(manifest)?;
        }
        if let Some(replaced) = replaced {
            // The new model is in place. What cannot be freed now is left to a later sweep.
            self.free(&replaced.blob_id()).ok();
        }
        self.entry(manifest)
    }

    /// Forgets a name, and frees its files unless another name has them. False if there is no such name.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let manifest = self.manifest(name).ok().flatten();
        let path = self.manifest_path(name);
        if !path.exists() {
            return Ok(false);
        }
        fs::remove_file(&path).map_err(|cause| Error::writing(&path, cause))?;
        if let Some(manifest) = manifest {
            self.free(&manifest.blob_id())?;
        }
        self.sweep_except("");
        Ok(true)
    }

    fn write_manifest(&self, manifest: &Manifest) -> Result<()> {
        let path = self.manifest_path(&manifest.name);
        let write = || baton_files::replace(&path, &serde_json::to_vec_pretty(manifest)?, Kind::Public);
        write().map_err(|cause| Error::writing(&path, cause))
    }

    /// A stored file with these contents, such as the weights of a repository in which only a template changed.
    fn same_contents(&self, wanted: &StoredFile) -> Option<PathBuf> {
        self.manifests().into_iter().flatten().find_map(|manifest| {
            let folder = self.blob_path(&manifest.blob_id());
            let twin = manifest.files.iter().find(|file| file.digest == wanted.digest && file.size == wanted.size)?;
            is_whole(&folder, twin).then(|| folder.join(&twin.name))
        })
    }

    fn try_lock(&self, id: &str) -> Result<Option<Lock>> {
        let path = self.root.join("locks").join(id);
        create_parent(&path)?;
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(|cause| Error::writing(&path, cause))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::writing(&path, cause)),
        }
    }

    /// Deletes a blob unless it is being written or has a name. A manifest that cannot be read might name any.
    fn free(&self, id: &str) -> Result<()> {
        let Some(_lock) = self.try_lock(id)? else { return Ok(()) };
        if !self.manifests().iter().all(|manifest| manifest.as_ref().is_ok_and(|other| other.blob_id() != id)) {
            return Ok(());
        }
        let folder = self.blob_path(id);
        match fs::remove_dir_all(&folder) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::new(ErrorKind::Io, format!("cannot delete {}: {cause}", folder.display()))
                    .help("stop the model if it is loaded, then delete that folder"))
            }
            _ => Ok(()),
        }
    }

    /// Frees what downloads that were never resumed, and removals that were killed, left behind.
    fn sweep_except(&self, keep: &str) {
        let named: Vec<String> = self.manifests().iter().flatten().map(Manifest::blob_id).collect();
        for id in names_in(&self.root.join("blobs")).unwrap_or_default() {
            let is_ours = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
            if is_ours && id != keep && !named.contains(&id) && is_abandoned(&self.blob_path(&id)) {
                self.free(&id).ok();
            }
        }
    }
}

fn is_whole(folder: &Path, file: &StoredFile) -> bool {
    fs::metadata(folder.join(&file.name)).is_ok_and(|metadata| metadata.len() == file.size)
}

fn is_abandoned(folder: &Path) -> bool {
    let age = |path: PathBuf| fs::metadata(path).ok()?.modified().ok()?.elapsed().ok();
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|item| item.path());
    files.chain([folder.to_owned()]).all(|path| age(path).is_some_and(|age| age > ABANDONED_AFTER))
}

fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map_err(|cause| Error::writing(folder, cause))
}

/// For a file that is never written again, so that both names can share its bytes.
pub(crate) fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    fs::remove_file(to).ok();
    let linked = fs::canonicalize(from).and_then(|from| fs::hard_link(from, to));
    linked.or_else(|_| copy(from, to))
}

pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    let mut source = File::open(from).map_err(|cause| Error::reading(from, cause))?;
    // What a killed import left here may be a link to a file that is not ours to overwrite.
    fs::remove_file(to).ok();
    let copied = File::create_new(to).and_then(|mut target| {
        io::copy(&mut source, &mut target)?;
        target.sync_all()
    });
    copied.map_err(|cause| {
        fs::remove_file(to).ok();
        Error::writing(to, cause)
    })
}
