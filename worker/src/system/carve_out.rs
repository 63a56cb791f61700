//! The memory that the firmware takes from the system and gives to an APU.

use baton_ir::Bytes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CarveOut {
    pub total: Bytes,
    /// What only Linux tells.
    pub amdgpu: Option<Amdgpu>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Amdgpu {
    /// By all programs.
    pub used: Bytes,
    /// How much of the system's memory the APU may take as well.
    pub gtt: Bytes,
}

impl CarveOut {
    /// amdgpu calls it the VRAM of the card at this PCI address.
    #[cfg(not(windows))]
    pub fn of(card: &str) -> Option<CarveOut> {
        let read = |name: &str| {
            let text = std::fs::read_to_string(format!("/sys/bus/pci/devices/{card}/mem_info_{name}")).ok()?;
            text.trim().parse().ok().map(Bytes)
        };
        let amdgpu = Amdgpu { used: read("vram_used")?, gtt: read("gtt_total")? };
        Some(CarveOut { total: read("vram_total")?, amdgpu: Some(amdgpu) })
    }

    /// It is what the modules hold beyond what Windows sees, less the odd part of a GiB that the firmware keeps.
    #[cfg(windows)]
    #[allow(unsafe_code)]
    pub fn of(_card: &str) -> Option<CarveOut> {
        #[link(name = "kernel32")]
        unsafe extern "system" {
            safe fn GetPhysicallyInstalledSystemMemory(kib: &mut u64) -> i32;
        }
        let mut kib = 0;
        (GetPhysicallyInstalledSystemMemory(&mut kib) != 0).then(|| {
            let hidden = Bytes(kib << 10).saturating_sub(super::installed_memory());
            CarveOut { total: Bytes::gib(hidden.0 >> 30), amdgpu: None }
        })
    }
}
