//! The Python processes that a JVM has started, and what they use.

use std::collections::HashMap;

use super::procfs::Process;

/// Those of `pod` that descend from `jvm`, and from no other JVM on the way.
pub fn of(jvm: u32, pod: &[Process]) -> Vec<Process> {
    let others = Vec::from_iter(
        pod.iter()
            .filter(|process| process.name != "java")
            .filter_map(|process| Some((process.parent()?, process))),
    );
    let mut parents = vec![jvm];
    let mut found = Vec::new();
    while let Some(parent) = parents.pop() {
        for (_, child) in others.iter().filter(|(its, _)| *its == parent) {
            parents.push(child.pid);
            if child.name.starts_with("python") {
                found.push((*child).clone());
            }
        }
    }
    found
}

/// Workers are forks of one daemon, so each has only its share of the pages that they have in common.
pub fn bytes(processes: &[Process]) -> u64 {
    processes.iter().map(|process| process.proportional_size().unwrap_or(process.rss)).sum()
}

/// CPU time that does not fall when a worker ends. The daemon reaps none, so the kernel keeps no such sum.
#[derive(Debug, Default)]
pub struct Meter {
    total: f64,
    last: HashMap<u32, f64>,
}

impl Meter {
    /// Takes the seconds of each process that there is now.
    pub fn read(&mut self, now: HashMap<u32, f64>) -> f64 {
        let new = |(pid, seconds): (&u32, &f64)| {
            seconds - self.last.get(pid).filter(|earlier| *earlier <= seconds).unwrap_or(&0.0)
        };
        self.total += now.iter().map(new).sum::<f64>();
        self.last = now;
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_outlasts_its_worker_and_a_namesake() {
        let mut meter = Meter::default();
        let totals = [vec![(1, 2.0), (2, 5.0)], vec![(1, 3.0)], vec![(1, 1.0)]]
            .map(|now| meter.read(now.into_iter().collect()));
        assert_eq!(totals, [7.0, 8.0, 9.0]);
    }
}
