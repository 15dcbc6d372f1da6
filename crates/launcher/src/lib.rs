//! What the operator and the launcher, `tidepool-launch`, have to agree on.
//!
//! The operator writes a [`Plan`](plan::Plan) into a pod, and starts its `spark` container with the plan's
//! [`script`](script::script). A driver that fails leaves a [`Failure`](failure::Failure) for the operator to read.

pub mod download;
pub mod failure;
pub mod plan;
pub mod script;
