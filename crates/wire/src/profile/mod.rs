//! Pure: the profile of a whole run, as agents write it and as the CLI and the UI show it.

pub mod flame;
pub mod journal;
pub mod memory;
pub mod stacks;

use serde::{Deserialize, Serialize};
use tidepool_common::{table, units};

use self::flame::Flame;
use self::memory::Peaks;
use crate::jvm::Role;
use crate::profile::stacks::Stacks;

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Profile {
    pub roles: Vec<Part>,
}

/// The JVMs of one role.
#[derive(Debug, Deserialize, Serialize)]
pub struct Part {
    pub role: Role,
    pub jvms: u32,
    pub peaks: Peaks,
    /// In milliseconds of a thread.
    pub stacks: Stacks,
}

impl Profile {
    /// Of the pools whose name contains `pool`.
    pub fn flame(&self, pool: &str) -> Flame {
        let mut flame = Flame::counting("ms");
        for part in &self.roles {
            flame.add(part.role, &part.stacks, pool);
        }
        flame
    }

    pub fn extent(&self) -> String {
        let jvms: u32 = self.roles.iter().map(|part| part.jvms).sum();
        format!("Wall time of {}, from start to end", units::count(jvms, "JVM"))
    }

    pub fn memory(&self) -> String {
        let row = |Part { role, jvms, peaks, .. }: &Part| {
            let [asked, kept, resident, python] = [peaks.asked, peaks.kept, peaks.resident, peaks.python]
                .map(|bytes| units::or_unknown(Some(bytes).filter(|bytes| *bytes > 0), units::bytes));
            let setting = units::or_unknown(peaks.fitting_mib(), |mib| match role {
                Role::Driver => format!("spec.driver.memory: {mib}Mi"),
                _ => format!("spark.executor.memory: {mib}m"),
            });
            [role.as_str().into(), jvms.to_string(), asked, kept, resident, python, setting]
        };
        let header = ["ROLE", "JVMS", "HEAP ASKED", "HEAP PEAK", "RSS PEAK", "PYTHON PEAK", "WOULD FIT"];
        table(header, self.roles.iter().map(row), 1..6)
    }
}
