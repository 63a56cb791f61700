//! A device that the worker lends: its self-test, its speed, and who holds its memory.

mod pool;

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex},
    time::{Instant, SystemTime},
};

use baton_ir::{Backend, BackendError, Bytes, DeviceKind};
use baton_proto::cluster::{self, Pool};
use pool::pool_of;

use crate::{
    error::Fault,
    lock,
    session::SessionId,
    speed::{self, Measurement, SpeedFile},
    system,
};

#[derive(Clone)]
pub struct LentDevice {
    /// As `--device` spells it.
    pub id: String,
    pub backend: Arc<dyn Backend>,
    /// The most that stages may hold on it together.
    pub memory: Option<Bytes>,
    /// What plans should say beside its description, such as that it is a fallback.
    pub remarks: Vec<String>,
    /// Whether it is known to pass the self-test, which the worker runs otherwise.
    pub has_passed: bool,
}

pub(crate) struct Device {
    pub id: String,
    pub backend: Arc<dyn Backend>,
    description: String,
    memory: Bytes,
    unusable: Option<String>,
    /// By session. What no session holds is on the shelf, and makes way for any load.
    held: Mutex<HashMap<Option<SessionId>, Bytes>>,
    /// The sessions that have ended, and until when their stages count as on their way to the shelf.
    orphaned: Mutex<HashMap<SessionId, Instant>>,
    speed: Mutex<Option<Measurement>>,
    speed_file: SpeedFile,
}

impl LentDevice {
    pub fn new(id: String, backend: Arc<dyn Backend>) -> LentDevice {
        LentDevice { id, backend, memory: None, remarks: Vec::new(), has_passed: false }
    }

    /// The product's name, and what was chosen at run time.
    pub fn description(&self) -> String {
        let device = self.backend.device();
        match (device.kind, system::processor()) {
            (DeviceKind::Cpu | DeviceKind::Reference, processor) if !processor.is_empty() => {
                format!("{processor}, {}", device.description)
            }
            _ => device.description.clone(),
        }
    }

    /// The memory that it draws on, and the most of it that stages may hold.
    pub fn pool(&self) -> (Pool, Bytes) {
        let (pool, reach) = pool_of(self.backend.as_ref(), Bytes(0), &system::memory());
        (pool, self.memory.map_or(reach, |cap| cap.min(reach)))
    }

    /// Measures it now, and leaves the result for the workers that lend it.
    pub fn measure(&self, cache_dir: &Path) -> Result<Measurement, BackendError> {
        measure_into(&self.speed_file(cache_dir), self.backend.as_ref(), true)
    }

    fn speed_file(&self, cache_dir: &Path) -> SpeedFile {
        SpeedFile::new(cache_dir, &format!("{}, {}", self.id, self.description()))
    }
}

fn measure_into(file: &SpeedFile, backend: &dyn Backend, is_alone: bool) -> Result<Measurement, BackendError> {
    // Whatever has filled half of a card is likely to be working on it too.
    let is_taken = backend.memory().is_some_and(|card| card.free.0 < card.total.0 / 2);
    let (pool, _) = pool_of(backend, Bytes(0), &system::memory());
    let measurement = speed::measure(backend, Bytes(pool.free / 2), is_alone && !is_taken)?;
    if let Err(error) = file.write(&measurement) {
        tracing::debug!("could not keep the speed of {}: {error}", backend.device().description);
    }
    Ok(measurement)
}

impl Device {
    pub fn new(lent: LentDevice, cache_dir: &Path) -> Device {
        let (description, speed_file) = (lent.description(), lent.speed_file(cache_dir));
        let LentDevice { id, backend, memory, remarks, has_passed } = lent;
        let verdict = if has_passed { Ok(()) } else { baton_optable::self_test(backend.as_ref()) };
        let unusable = verdict.err().map(|failures| failures.to_string());
        if let Some(reason) = &unusable {
            tracing::error!("{id} computes wrongly and will not be used: {reason}");
        }
        Device {
            id,
            description: [vec![description], remarks].concat().join("; "),
            backend,
            memory: memory.unwrap_or(Bytes::MAX),
            unusable,
            held: Mutex::default(),
            orphaned: Mutex::default(),
            speed: Mutex::new(speed_file.read(SystemTime::now())),
            speed_file,
        }
    }

    /// Blocks for some seconds, unless the speed is known. One that has run out serves on while the worker has
    /// stages, which would disturb a new measurement.
    pub fn measure(&self, is_alone: bool) -> Result<(), Fault> {
        let now = SystemTime::now();
        if self.unusable.is_some() || lock(&self.speed).as_ref().is_some_and(|known| known.holds(now) || !is_alone) {
            return Ok(());
        }
        // A like worker on this machine may have measured since this one started. Sharing its figures keeps noise from
        // making the two look unlike.
        let measurement = match self.speed_file.read(now) {
            Some(shared) => shared,
            None => Fault::catch(|| Ok(measure_into(&self.speed_file, self.backend.as_ref(), is_alone)?))?,
        };
        *lock(&self.speed) = Some(measurement);
        Ok(())
    }

    pub fn is_usable(&self) -> bool {
        self.unusable.is_none()
    }

    pub fn note_orphans(&self, session: SessionId, until: Instant) {
        lock(&self.orphaned).insert(session, until);
    }

    pub fn held_by_others(&self, session: SessionId) -> Bytes {
        let (held, mut orphaned) = (lock(&self.held), lock(&self.orphaned));
        orphaned.retain(|_, until| Instant::now() < *until);
        let is_other = |id| id != session && !orphaned.contains_key(&id);
        held.iter().filter(|(holder, _)| holder.is_some_and(is_other)).map(|(_, bytes)| *bytes).sum()
    }

    pub fn report(&self, session: SessionId, host: &Pool) -> cluster::Device {
        let device = self.backend.device();
        let (mut pool, limit) = self.pool(host);
        pool.free = (pool.free + lock(&self.held).get(&None).map_or(0, |shelved| shelved.0)).min(pool.total);
        let limit = limit.saturating_sub(self.held_by_others(session));
        let allocated = lock(&self.held).get(&Some(session)).copied().unwrap_or_default();
        cluster::Device {
            id: self.id.clone(),
            backend: device.kind.name().into(),
            description: self.description.clone(),
            unusable: self.unusable.clone(),
            pool: Some(pool),
            limit: limit.0,
            allocated: allocated.0,
            layout: Some((&device.layout).into()),
            speed: lock(&self.speed).as_ref().map(|known| known.speed.clone()),
        }
    }

    pub fn reserve(self: &Arc<Device>, session: SessionId, needed: Bytes) -> Result<Reservation, Fault> {
        if let Some(reason) = &self.unusable {
            return Err(Fault::Unusable { device: self.id.clone(), reason: reason.clone() });
        }
        let (_, limit) = self.pool(&system::memory());
        let mut held = lock(&self.held);
        let left = limit.saturating_sub(held.values().copied().sum());
        if needed > left {
            return Err(Fault::OverLimit { device: self.id.clone(), needed, left, limit });
        }
        *held.entry(Some(session)).or_default() += needed;
        Ok(Reservation { device: self.clone(), session: Some(session), bytes: needed })
    }

    /// The physical memory that the device draws on, and the most of it that stages may hold.
    fn pool(&self, host: &Pool) -> (Pool, Bytes) {
        let held = lock(&self.held).values().copied().sum();
        let (pool, reach) = pool_of(self.backend.as_ref(), held, host);
        (pool, self.memory.min(reach))
    }
}

/// A share of a device's limit, which is given back when this is dropped.
pub(crate) struct Reservation {
    pub device: Arc<Device>,
    session: Option<SessionId>,
    bytes: Bytes,
}

impl Reservation {
    pub fn hand_to(&mut self, session: Option<SessionId>) {
        *lock(&self.device.held).entry(session).or_default() += self.bytes;
        *self = Reservation { device: self.device.clone(), session, bytes: self.bytes };
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut held = lock(&self.device.held);
        let rest = held.remove(&self.session).unwrap_or_default().saturating_sub(self.bytes);
        if rest > Bytes(0) {
            held.insert(self.session, rest);
        }
    }
}
