//! The cluster file: devices that someone might buy, typed by hand in TOML.

mod cards;
mod estimate;
mod fields;
mod text;
mod units;

use baton_ir::{Bytes, DeviceKind, sizing::Layout};
use toml::de::DeTable;

use crate::{Cluster, Device, Link, Pool};
use cards::Card;
use estimate::Class;
use fields::{Field, Fields, nearest};
use units::Carrier;

const LARGEST_FILE: Bytes = Bytes::mib(1);
const MOST_DEVICES: usize = 256;
/// The worker of every device in a file that names none.
const ONLY_WORKER: &str = "local";
const BACKENDS: [&str; 3] = ["hip", "vulkan", "cpu"];

/// The caller names the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct ClusterFileError {
    pub line: Option<usize>,
    message: String,
}

impl ClusterFileError {
    fn new(line: Option<usize>, cause: impl AsRef<str>, help: impl AsRef<str>) -> ClusterFileError {
        ClusterFileError { line, message: format!("{}\nhelp: {}", cause.as_ref(), help.as_ref()) }
    }
}

type Parsed<T> = Result<T, ClusterFileError>;

#[derive(Clone, Copy, Debug)]
pub struct ClusterFile;

impl ClusterFile {
    /// Speeds are estimates from data sheets. The coordinator is taken to run on the first device's worker.
    pub fn parse(bytes: &[u8]) -> Result<Cluster, ClusterFileError> {
        if bytes.len() as u64 > LARGEST_FILE.0 {
            let cause =
                format!("the file has {}, and a cluster file at most {LARGEST_FILE}", Bytes(bytes.len() as u64));
            return Err(ClusterFileError::new(None, cause, "give --cluster a TOML file that lists devices"));
        }
        let mut text = text::decode(bytes)?;
        if DeTable::parse(&text).is_err() {
            text = text::mend(&text);
        }
        let root = DeTable::parse(&text).map_err(|error| text::syntax_error(&text, &error))?;
        let root = Fields::root(&text, root.get_ref(), &["network", "device", "link"])?;
        let keys = ["worker", "name", "card", "backend", "memory", "bandwidth", "tflops", "bus"];
        let mut cluster = devices(&root.tables("device", &keys)?)?;
        match root.tables("network", &["latency", "bandwidth"])?.as_slice() {
            [] => {}
            [network] => cluster.default_link = link(network, cluster.default_link)?,
            [_, second, ..] => return Err(second.error("the network is given twice", "use [[link]] for a single link")),
        }
        add_links(&mut cluster, &root.tables("link", &["between", "latency", "bandwidth"])?)?;
        let home = cluster.devices[0].worker.clone();
        for worker in workers(&cluster) {
            cluster.set_coordinator_link(&worker, cluster.link(&home, &worker));
        }
        Ok(cluster)
    }
}

fn devices(tables: &[Fields]) -> Parsed<Cluster> {
    if tables.is_empty() {
        let help = "add one: [[device]] on a line, and card = \"RX 7900 XTX\" on the next";
        return Err(ClusterFileError::new(None, "the file lists no device", help));
    }
    if let Some(extra) = tables.get(MOST_DEVICES) {
        return Err(extra.error(format!("a cluster file has at most {MOST_DEVICES} devices"), "list fewer"));
    }
    let names_workers = tables.iter().any(|table| table.get("worker").is_some());
    let mut cluster = Cluster::new(Vec::new(), Vec::new());
    let mut classes: Vec<Class> = Vec::new();
    for table in tables {
        let worker = match table.get("worker") {
            Some(field) => field.text()?,
            None if names_workers => return Err(table.error("this device has no `worker`", "name its machine")),
            None => ONLY_WORKER.to_owned(),
        };
        let worker = known_worker(&cluster, &worker).unwrap_or(worker);
        let sheet = DataSheet::read(table)?;
        let sharer = cluster.devices.iter().zip(&classes).find(|(device, class)| {
            device.worker == worker && class.uses_system_memory() && sheet.class.uses_system_memory()
        });
        let pool = sharer.map_or(cluster.pools.len(), |(device, _)| device.pool);
        let limit = estimate::usable(sheet.memory);
        match cluster.pools.get_mut(pool) {
            Some(shared) => *shared = Pool { total: shared.total.max(sheet.memory), free: shared.free.max(limit) },
            None => cluster.pools.push(Pool { total: sheet.memory, free: limit }),
        }
        classes.push(sheet.class);
        cluster.devices.push(Device {
            id: device_id(&cluster, table, &worker, sheet.kind)?,
            worker,
            description: sheet.description,
            kind: sheet.kind,
            pool,
            limit,
            layout: Layout::plain(),
            speed: Some(estimate::speed(sheet.class, sheet.bytes_per_second, sheet.tflops, sheet.bus_bytes_per_second)),
            required: false,
        });
    }
    Ok(cluster)
}

/// A device's figures: its own, or else its card's.
struct DataSheet {
    description: String,
    kind: DeviceKind,
    class: Class,
    memory: Bytes,
    bytes_per_second: f64,
    tflops: Option<f64>,
    bus_bytes_per_second: Option<f64>,
}

impl DataSheet {
    fn read(table: &Fields) -> Parsed<DataSheet> {
        let card: Option<Card> = table.read("card", cards::find)?;
        let kind = table.read("backend", backend)?.unwrap_or(DeviceKind::Hip);
        let missing = |key: &str, example: &str| {
            table.error(format!("this device has no `{key}`"), format!("add {key} = \"{example}\", or name its `card`"))
        };
        let memory = table.read("memory", units::size)?.or(card.map(|card| card.memory));
        let memory = memory.ok_or_else(|| missing("memory", "16GiB"))?;
        let bandwidth = table.read("bandwidth", |text| units::bandwidth(text, Carrier::Memory))?;
        let bandwidth = bandwidth.or(card.map(|card| card.bytes_per_second));
        let bytes_per_second = bandwidth.ok_or_else(|| missing("bandwidth", "512GB/s"))?;
        // Beside the CPU backend, a card names the chip and its memory, not what computes.
        let graphics = card.filter(|_| kind != DeviceKind::Cpu);
        let plain = if kind == DeviceKind::Cpu { Class::Cpu } else { Class::Card };
        Ok(DataSheet {
            description: card
                .map_or_else(|| format!("{kind}, {:.0} GB/s", bytes_per_second / 1e9), |card| card.name.into()),
            kind,
            class: graphics.map_or(plain, |card| card.class),
            memory,
            bytes_per_second,
            tflops: table.read("tflops", units::tflops)?.or(graphics.map(|card| card.tflops)),
            bus_bytes_per_second: table.read("bus", |text| units::bandwidth(text, Carrier::Memory))?,
        })
    }
}

/// The cause, and the way out.
type Complaint = (String, String);

fn backend(name: &str) -> Result<DeviceKind, Complaint> {
    let known = if name.eq_ignore_ascii_case("rocm") { Some(DeviceKind::Hip) } else { DeviceKind::from_name(name) };
    known.filter(|kind| BACKENDS.contains(&kind.name())).ok_or_else(|| {
        let help = format!("did you mean `{}`? The backends are {}", nearest(name, &BACKENDS), BACKENDS.join(", "));
        (format!("`{name}` is not a backend"), help)
    })
}

/// Its `name`, or else the first free one as `--device` would spell it.
fn device_id(cluster: &Cluster, table: &Fields, worker: &str, kind: DeviceKind) -> Parsed<String> {
    let is_taken = |id: &str| cluster.devices.iter().any(|other| other.worker == worker && other.id == id);
    let Some(field) = table.get("name") else {
        let id = |n| if (kind, n) == (DeviceKind::Cpu, 0) { kind.to_string() } else { format!("{kind}:{n}") };
        return Ok((0..=MOST_DEVICES).map(id).find(|id| !is_taken(id)).unwrap_or_default());
    };
    let name = field.text()?;
    if is_taken(&name) {
        return Err(field.error(format!("{worker} has two devices named `{name}`"), "give each a name of its own"));
    }
    Ok(name)
}

fn link(table: &Fields, default: Link) -> Parsed<Link> {
    let bandwidth = table.read("bandwidth", |text| units::bandwidth(text, Carrier::Network))?;
    Ok(Link {
        latency_seconds: table.read("latency", units::latency)?.unwrap_or(default.latency_seconds),
        bytes_per_second: bandwidth.unwrap_or(default.bytes_per_second),
    })
}

fn add_links(cluster: &mut Cluster, tables: &[Fields]) -> Parsed<()> {
    const EXAMPLE: &str = "name two workers, as in between = [\"desk\", \"attic\"]";
    let mut pairs = Vec::new();
    for table in tables {
        let between = table.get("between").ok_or_else(|| table.error("this link has no `between`", EXAMPLE))?;
        let mut ends = between.items().iter().map(|end| link_end(cluster, end)).collect::<Parsed<Vec<_>>>()?;
        ends.sort();
        match ends.as_slice() {
            _ if pairs.contains(&ends) => {
                return Err(
                    between.error(format!("the link between {} is given twice", ends.join(" and ")), "keep one")
                );
            }
            [a, b] if a != b => cluster.set_link(a, b, link(table, cluster.default_link)?),
            _ => return Err(between.error("a link is between two different workers", EXAMPLE)),
        }
        pairs.push(ends);
    }
    Ok(())
}

fn link_end(cluster: &Cluster, field: &Field) -> Parsed<String> {
    let name = field.text()?;
    known_worker(cluster, &name).ok_or_else(|| {
        let help = format!("did you mean `{}`?", nearest(&name, &workers(cluster)));
        field.error(format!("no device has the worker `{name}`"), help)
    })
}

fn workers(cluster: &Cluster) -> Vec<String> {
    cluster.devices.iter().map(|device| device.worker.clone()).collect()
}

/// The name as it was first spelled.
fn known_worker(cluster: &Cluster, name: &str) -> Option<String> {
    workers(cluster).into_iter().find(|known| known.to_lowercase() == name.to_lowercase())
}
