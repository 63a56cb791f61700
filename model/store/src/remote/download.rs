//! One file's download: resumed, retried and verified.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom, Write},
    path::Path,
};

use reqwest::{StatusCode, Url, blocking::Response, header::CONTENT_RANGE};

use super::http::{Http, Retries, broken_off, header, root_cause};
use crate::{
    Error, ErrorKind, Result,
    digest::{CHUNK, Hasher},
    manifest::StoredFile,
    progress::Reporter,
};

const VERB: &str = "pulling";

pub(super) fn complete(http: &Http, url: &Url, file: &StoredFile, path: &Path, reporter: &mut Reporter) -> Result<()> {
    let mut partial = Partial::open(file, path, reporter)?;
    let had_bytes = partial.len > 0;
    partial.fill(http, url, reporter)?;
    // What an earlier run left may have been damaged since, by a power cut for one.
    if had_bytes && !partial.is_right() {
        partial.clear()?;
        partial.fill(http, url, reporter)?;
    }
    if !partial.is_right() {
        let message = format!("{} from {} does not match its checksum", file.name, http.host());
        let found = format!("expected {}, got {}", file.digest, partial.hasher.digest());
        drop(partial);
        fs::remove_file(path).ok();
        return Err(Error::new(ErrorKind::Damaged, message)
            .noting(found)
            .help("the download was discarded; try again, and if it recurs suspect a proxy or mirror"));
    }
    partial.output.sync_all().map_err(|cause| Error::writing(path, cause))?;
    reporter.bytes(VERB, file, file.size)
}

/// The first `len` bytes of a file, on disk and hashed.
struct Partial<'a> {
    file: &'a StoredFile,
    path: &'a Path,
    output: File,
    hasher: Hasher,
    len: u64,
}

impl<'a> Partial<'a> {
    fn open(file: &'a StoredFile, path: &'a Path, reporter: &mut Reporter) -> Result<Partial<'a>> {
        let failed = |cause| Error::writing(path, cause);
        let mut output = File::options().write(true).create(true).truncate(false).open(path).map_err(failed)?;
        let mut hasher = file.digest.hasher(file.size);
        let len = hasher.read(path, || reporter.still("verifying the part already downloaded"))?;
        output.seek(SeekFrom::Start(len)).map_err(failed)?;
        Ok(Partial { file, path, output, hasher, len })
    }

    fn is_right(&self) -> bool {
        self.len == self.file.size && self.hasher.digest() == self.file.digest
    }

    fn clear(&mut self) -> Result<()> {
        // A new file, since the old one can be a link that a killed import left.
        let fresh = fs::remove_file(self.path).and_then(|()| File::create_new(self.path));
        self.output = fresh.map_err(|cause| Error::writing(self.path, cause))?;
        (self.hasher, self.len) = (self.file.digest.hasher(self.file.size), 0);
        Ok(())
    }

    /// Goes on for as long as attempts get further.
    fn fill(&mut self, http: &Http, url: &Url, reporter: &mut Reporter) -> Result<()> {
        let (mut retries, mut furthest) = (Retries::new(), self.len);
        while self.len < self.file.size {
            reporter.bytes(VERB, self.file, self.len)?;
            if let Err(error) = self.attempt(http, url, reporter) {
                if self.len > furthest {
                    (retries, furthest) = (Retries::new(), self.len);
                }
                retries.pause_after(error)?;
            }
        }
        Ok(())
    }

    fn attempt(&mut self, http: &Http, url: &Url, reporter: &mut Reporter) -> Result<()> {
        let range = (self.len > 0).then(|| format!("{}-", self.len));
        let mut response = http.get(url, range.as_deref())?;
        match first_byte(&response) {
            Some(start) if start == self.len => {}
            // The server ignores ranges.
            Some(0) => self.clear()?,
            _ => {
                self.clear()?;
                return Err(broken_off(url, "the server sent another part than was asked for".into()));
            }
        }
        let mut chunk = vec![0; CHUNK];
        while self.len < self.file.size {
            let wanted = (self.file.size - self.len).min(CHUNK as u64) as usize;
            let count = response.read(&mut chunk[..wanted]).map_err(|cause| self.stopped(url, &root_cause(&cause)))?;
            if count == 0 {
                return Err(self.stopped(url, "the server sent no more"));
            }
            self.output.write_all(&chunk[..count]).map_err(|cause| Error::writing(self.path, cause))?;
            self.hasher.update(&chunk[..count]);
            self.len += count as u64;
            reporter.more_bytes(VERB, self.file, self.len)?;
        }
        Ok(())
    }

    fn stopped(&self, url: &Url, cause: &str) -> Error {
        broken_off(url, format!("{cause}, after {} of the {} bytes of {}", self.len, self.file.size, self.file.name))
    }
}

/// Where in the file the answer's body begins.
pub(super) fn first_byte(response: &Response) -> Option<u64> {
    match response.status() {
        StatusCode::OK => Some(0),
        StatusCode::PARTIAL_CONTENT => {
            let range = header(response.headers(), CONTENT_RANGE.as_str())?.strip_prefix("bytes ")?;
            range.split_once('-')?.0.parse().ok()
        }
        _ => None,
    }
}
