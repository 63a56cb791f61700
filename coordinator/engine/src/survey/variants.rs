//! A survey with some of its devices taken out, or put first.

use super::Survey;
use crate::{engine::Parts, model::OpenModel, placement::Site};

impl Survey {
    /// The devices that may run a stage of this model now.
    pub async fn for_model(parts: &Parts, model: &OpenModel) -> Survey {
        let survey = Survey::take(parts, &model.weights, &model.entry.settings, false).await;
        survey.without(|site| parts.fleet.why_held_out(&site.member, &site.device, model.name()))
    }

    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// Leaves out each device for which there is a reason.
    pub fn without(&self, reason: impl Fn(&Site) -> Option<String>) -> Survey {
        let (mut kept, mut absent) = (Vec::new(), Vec::new());
        for (index, site) in self.sites.iter().enumerate() {
            match reason(site) {
                Some(reason) => absent.push(format!("{}/{} {reason}", site.member.name, site.device)),
                None => kept.push(index),
            }
        }
        let mut survey = self.select(&kept);
        survey.absent.extend(absent);
        survey
    }

    /// Puts these devices first, where a split gives them its stages, and requires no other.
    pub fn led_by(&self, first: &[usize]) -> Survey {
        let others = (0..self.sites.len()).filter(|index| !first.contains(index));
        let mut survey = self.select(&first.iter().copied().chain(others).collect::<Vec<_>>());
        survey.cluster.devices[first.len()..].iter_mut().for_each(|device| device.required = false);
        survey
    }

    fn select(&self, devices: &[usize]) -> Survey {
        let mut survey = self.clone();
        survey.sites = devices.iter().map(|&index| self.sites[index].clone()).collect();
        survey.cluster.devices = devices.iter().map(|&index| self.cluster.devices[index].clone()).collect();
        survey
    }
}
