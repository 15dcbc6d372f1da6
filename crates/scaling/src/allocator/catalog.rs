//! The distinct worker shapes, and the nodes that each may use.
//!
//! Matching labels is the costly part of placing a worker, so it is done when a shape or a node appears,
//! and never in a pass.

use std::collections::HashMap;
use std::sync::Arc;

use super::PodRequirements;
use super::amounts::Amount;
use super::inventory::Inventory;
use super::placement::Placement;

#[derive(Clone, Debug)]
pub struct Kind {
    pub amounts: Box<[Amount]>,
    /// False if it requests a resource that has no column, and that no node therefore offers.
    pub offered: bool,
    /// Shapes that differ only in size share this.
    pub placement: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub kinds: Vec<Kind>,
    /// For each placement, whether it allows the node in each row.
    pub allowed: Vec<Vec<bool>>,
    by_shape: HashMap<Arc<PodRequirements>, usize>,
    by_placement: HashMap<Placement, usize>,
}

fn allows(placement: &Placement, inventory: &Inventory, row: usize) -> bool {
    inventory.node(row).is_some_and(|(name, node)| placement.allows(name, node))
}

impl Catalog {
    pub fn kind_of(&mut self, shape: &Arc<PodRequirements>, inventory: &mut Inventory) -> usize {
        if let Some(kind) = self.by_shape.get(shape) {
            return *kind;
        }
        let placement = *self.by_placement.entry(shape.placement.clone()).or_insert_with_key(|placement| {
            self.allowed.push((0..inventory.height()).map(|row| allows(placement, inventory, row)).collect());
            self.allowed.len() - 1
        });
        let (amounts, offered) = inventory.names.of_pod(shape.requests.iter());
        self.kinds.push(Kind { amounts, offered, placement });
        self.by_shape.insert(shape.clone(), self.kinds.len() - 1);
        self.kinds.len() - 1
    }

    pub fn node_changed(&mut self, row: usize, inventory: &Inventory) {
        for (placement, &index) in &self.by_placement {
            self.allowed[index].resize(inventory.height(), false);
            self.allowed[index][row] = allows(placement, inventory, row);
        }
    }

    pub fn allows(&self, kind: usize, row: usize) -> bool {
        self.allowed[self.kinds[kind].placement].get(row) == Some(&true)
    }
}
