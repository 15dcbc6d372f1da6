//! What both the operator and the command line do with Kubernetes: connect, watch, forward ports, and read our pods.

mod kubeconfig;
pub mod pods;
pub mod port_forward;
pub mod refusal;
pub mod watch;

pub use self::kubeconfig::KubeconfigArgs;
