//! How much of a card's memory is left to others.

use std::{fs, path::Path};

use baton_ir::Bytes;

const PCI_DEVICES: &str = "/sys/bus/pci/devices";
/// A card that drives a display leaves this much to the desktop, but no more than an eighth of its memory.
const DISPLAY_HEADROOM: Bytes = Bytes::gib(1);
/// For the driver's own needs: pipelines and command buffers.
const DRIVER_HEADROOM: Bytes = Bytes::mib(64);

pub fn headroom(total: Bytes, drives_display: bool) -> Bytes {
    DRIVER_HEADROOM + if drives_display { DISPLAY_HEADROOM.min(Bytes(total.0 / 8)) } else { Bytes(0) }
}

/// `card` is its PCI address.
pub fn drives_display(card: &str) -> bool {
    has_connected_output(&Path::new(PCI_DEVICES).join(card))
}

/// `card` is its folder in sysfs. Where that cannot tell, as on Windows, the answer is yes.
fn has_connected_output(card: &Path) -> bool {
    let children = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let nodes = card.join("drm");
    let mut statuses = children(&nodes).flat_map(|node| children(&node)).map(|connector| connector.join("status"));
    !nodes.is_dir() || statuses.any(|status| fs::read_to_string(status).is_ok_and(|text| text.trim() == "connected"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connected_output_is_a_display() {
        let card = tempfile::tempdir().unwrap();
        assert!(has_connected_output(card.path()), "unknown counts as a display");
        for (connector, status, expected) in [("DP-1", "disconnected\n", false), ("HDMI-A-1", "connected\n", true)] {
            let folder = card.path().join(format!("drm/card1/card1-{connector}"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("status"), status).unwrap();
            assert_eq!(has_connected_output(card.path()), expected);
        }
    }
}
