//! spark-submit's command lines beside Spark itself, and the verbs for the jobs that they make.

mod cases;
mod flags;
mod native;
mod ours;
mod submitter;
mod verbs;
