//! Keeps the measured speed of a device on disk, sealed for this build: the second until which the speed holds, and
//! the `Speed` message.

use std::{
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use baton_files::Sealed;
use baton_proto::cluster::Speed;
use prost::Message;

use crate::system;

const SPEEDS: &str = "speeds-v1";
/// What went unnoticed, such as another program on the card or a laptop on its battery, is not kept for ever either.
const QUIET_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Long enough that a machine which is always busy does not measure at every start.
const BUSY_LIFE: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, PartialEq)]
pub struct Measurement {
    pub speed: Speed,
    /// When it is to be taken again.
    pub until: SystemTime,
}

impl Measurement {
    pub(super) fn new(speed: Speed, was_quiet: bool) -> Measurement {
        Measurement { speed, until: SystemTime::now() + if was_quiet { QUIET_LIFE } else { BUSY_LIFE } }
    }

    /// No longer, once the clock has been set far back.
    pub(crate) fn holds(&self, now: SystemTime) -> bool {
        self.until.duration_since(now).is_ok_and(|left| left <= QUIET_LIFE)
    }
}

/// Named for the device and our share of the processor, so a new build overwrites the old one's file.
pub(crate) struct SpeedFile(Sealed);

impl SpeedFile {
    pub fn new(cache_dir: &Path, device: &str) -> SpeedFile {
        // The host's name is for a home that several machines share.
        let setting = format!("{device}, {}, {}", system::processor_share(), system::host_name());
        let path = cache_dir.join(SPEEDS).join(blake3::hash(setting.as_bytes()).to_string());
        SpeedFile(Sealed::new(path, blake3::hash(system::build().as_bytes())))
    }

    pub fn read(&self, now: SystemTime) -> Option<Measurement> {
        let bytes = self.0.read()?;
        let (until, message) = bytes.split_first_chunk()?;
        let until = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(u64::from_le_bytes(*until)))?;
        Some(Measurement { speed: Speed::decode(message).ok()?, until }).filter(|kept| kept.holds(now))
    }

    pub fn write(&self, Measurement { speed, until }: &Measurement) -> io::Result<()> {
        let until = until.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        self.0.write(&[&until.to_le_bytes()[..], &speed.encode_to_vec()].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_speed_from_a_busy_machine_is_kept_for_minutes_and_any_other_for_days() {
        let home = tempfile::tempdir().unwrap();
        let file = SpeedFile::new(home.path(), "cpu");
        let kept_after = |was_quiet| {
            file.write(&Measurement::new(Speed::default(), was_quiet)).unwrap();
            [0, 1, 24 * 30].map(|hours| file.read(SystemTime::now() + Duration::from_secs(hours * 3600)).is_some())
        };
        assert_eq!([kept_after(false), kept_after(true)], [[true, false, false], [true, true, false]]);
        assert_eq!(file.read(SystemTime::UNIX_EPOCH), None);
    }
}
